"""Run a stored model, an export or a registry alias on an image, a folder or a video.

Example: detlab predict runs/models/yolo11n-0 photos --out found
For a challenge server: detlab predict @champion VisDrone2019-DET-test-dev --out found --submission --no-pictures
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a stored model's folder, an .onnx, .xml or .engine file, or NAME@ALIAS")
    add("source", type=Path, help="an image, a video, or a folder of them")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--format", choices=("visdrone", "coco"), help="write only this kind of result file; by default both")
    add("--no-pictures", action="store_true", help="draw nothing")
    add("--submission", action="store_true", help="keep boxes as scoring does: down to 0.001, several classes a box")
    add("--annotations", type=Path, metavar="JSON", help="a COCO file to take image ids from; by default file names")
    add("--confidence", type=float, help="the lowest confidence kept (default 0.25)")
    add("--iou", type=float, help="the overlap at which NMS drops the weaker box (default 0.7)")
    add("--max-detections", type=int, metavar="N", help="the most boxes kept for an image (default 500)")
    add("--slice", type=int, metavar="PIXELS", help="also detect on tiles of this size, for small objects")
    add("--slice-overlap", type=float, metavar="SHARE", help="how much of a tile its neighbour repeats (default 0.2)")
    add("--size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"), help="a stored model's input size")
    add("--device", help="cpu, cuda or cuda:N")
    add("--trust", action="store_true", help="let a stored model run the source code that it holds")


def run(args: Namespace) -> dict[str, object]:
    from detlab.deploy.inference import outputs
    from detlab.deploy.inference.sources import files_in
    from detlab.loading import load

    files_in(args.source)
    ids = outputs.read_image_ids(args.annotations) if args.annotations else None
    names = ("confidence", "iou", "max_detections", "slice", "slice_overlap", "size", "device", "trust")
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    predictor = load(args.model, **given, as_scored=args.submission)
    wanted = {
        outputs.VISDRONE: args.format != "coco",
        outputs.COCO: args.format != "visdrone",
        outputs.PICTURES: not args.no_pictures,
    }
    summary = outputs.write_predictions(predictor, args.source, args.out, [key for key in wanted if wanted[key]], ids)
    print(f"{summary['boxes']} boxes in {summary['images']} images, on {predictor.device}, written to {args.out}")
    return summary
