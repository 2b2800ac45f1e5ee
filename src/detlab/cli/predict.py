"""Run a model on an image, a folder or a video.

Example: detlab predict runs/models/yolo11n-0 photos --out found
At a bundle's operating point: detlab predict bundle flight.mp4 --out found --by-class
For a challenge server: detlab predict @champion VisDrone2019-DET-test-dev --out found --submission --no-pictures
"""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

JSON = True
MODEL_HELP = "a stored model's or a bundle's folder, an .onnx, .xml, .engine or .pt file, or NAME@ALIAS"


def _threshold(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value if name else "")
    except ValueError:
        raise ArgumentTypeError(f"write a class and its threshold, as in car=0.4, and not '{text}'") from None


def add_detection_arguments(parser: ArgumentParser) -> None:
    """The options that `eval` has too."""
    add = parser.add_argument
    add("--iou", type=float, help="the overlap at which NMS drops the weaker box (default 0.7)")
    add("--max-detections", type=int, metavar="N", help="the most boxes kept for an image (default 500)")
    add("--slice", type=int, metavar="PIXELS", help="also detect on tiles of this size, for small objects")
    add("--slice-overlap", type=float, metavar="SHARE", help="how much of a tile its neighbour repeats (default 0.2)")
    add("--size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"), help="the input of a stored model or a checkpoint")
    add("--device", help="cpu, cuda or cuda:N")
    add("--trust", action="store_true", help="let a stored model run the source code that it holds")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    add("source", type=Path, help="an image, a video, or a folder of them")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--format", choices=("visdrone", "coco", "yolo"), help="write only this kind; by default visdrone and coco")
    add("--no-pictures", action="store_true", help="draw nothing")
    add("--submission", action="store_true", help="detect as scoring does, and write the challenge's category ids")
    add("--annotations", type=Path, metavar="JSON", help="a COCO file to take image ids and category ids from")
    add("--confidence", type=float, help="keep boxes that score above this (default 0.25, or a bundle's threshold)")
    add(
        "--class-confidence",
        type=_threshold,
        nargs="+",
        action="extend",
        default=[],
        metavar="CLASS=C",
        help="thresholds for single classes",
    )
    add("--by-class", action="store_true", help="use a bundle's threshold for each class")
    add_detection_arguments(parser)


def run(args: Namespace) -> dict[str, object]:
    from detlab.deploy.inference import outputs, submission
    from detlab.deploy.inference.sources import Files
    from detlab.loading import load

    files = Files.at(args.source)
    listed = submission.Annotations.read(args.annotations) if args.annotations else None
    names = ("confidence", "by_class", "iou", "max_detections", "slice", "slice_overlap", "size", "device", "trust")
    given = {name: getattr(args, name) for name in names}
    predictor = load(args.model, **given, class_confidence=dict(args.class_confidence), as_scored=args.submission)

    classes, own_ids = predictor.classes, predictor.description.class_ids
    categories = listed.categories if listed else None
    if args.submission and not categories:
        categories = submission.challenge_categories(classes, own_ids, args.format)
    category_ids = submission.category_ids(classes, categories) if categories else own_ids
    ids = outputs.Ids(classes, category_ids, listed.images if listed else None)

    kinds = {"visdrone": outputs.VISDRONE, "coco": outputs.COCO, "yolo": outputs.YOLO}
    wanted = [kinds[args.format]] if args.format else [outputs.VISDRONE, outputs.COCO]
    wanted += [] if args.no_pictures else [outputs.PICTURES]
    summary = outputs.write_predictions(predictor, args.source, files, args.out, wanted, ids)
    for note in summary.notes:
        print(note, file=sys.stderr)
    print(f"{summary.boxes} boxes in {summary.images} images, on {predictor.device}, written to {args.out}")
    return vars(summary)
