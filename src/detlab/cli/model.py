"""Describe a model: its parameters, operations and feature maps.

Example: detlab model yolo-dos --classes 10 --set laed=false
"""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

from detlab.errors import InputError

JSON = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        metavar="NAME",
        nargs="?",
        help="a model's name, a model YAML, a .pt checkpoint or a stored model; without one, list the names",
    )
    parser.add_argument("--classes", type=int, metavar="N", help="the number of classes (default: 80)")
    parser.add_argument("--image-size", type=int, metavar="PIXELS", help="default: 640, or a trained model's own")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting, as in a run")
    parser.add_argument("--trust", action="store_true", help="run the Python code that a stored model carries")


def run(args: argparse.Namespace) -> Any:
    from detlab.models.built_in import BUILT_IN, known_outline
    from detlab.study.model import ModelSettings
    from detlab.study.reading import assign, validate

    if args.name is None:
        print("\n".join(sorted(BUILT_IN)))
        return sorted(BUILT_IN)
    if args.classes is not None and args.classes < 1:
        raise InputError(f"--classes must be 1 or more, not {args.classes}.")
    if args.image_size is not None and (args.image_size < 64 or args.image_size % 32):
        raise InputError(f"--image-size must be a multiple of 32, from 64 up, not {args.image_size}.")
    if "/" in args.name and not Path(args.name).exists():
        raise InputError(f"{args.name} does not exist. Give a model's name, or the path of a model.")
    document = {"model": args.name}
    assign(document, args.set)
    settings = validate(ModelSettings, document, "--set")
    is_stored = args.name not in BUILT_IN and Path(args.name).is_dir()
    if (is_stored or settings.is_checkpoint) and (args.classes or args.set):
        raise InputError(f"{args.name} is already trained, so --classes and --set cannot change it. Leave them out.")
    if not is_stored:
        known_outline(settings)  # Refuses a misspelt name before the seconds that torch takes to import.

    from detlab.models import stored
    from detlab.models.build import build
    from detlab.models.checkpoint import read_checkpoint
    from detlab.models.detector import DenseDetector
    from detlab.models.size import measure
    from detlab.train.parts import check_options

    image_size = args.image_size or 640
    if is_stored or settings.is_checkpoint:
        detector, card = stored.load(Path(args.name), args.trust) if is_stored else read_checkpoint(Path(args.name))
        settings, image_size = card.architecture, args.image_size or card.image_size
    else:
        detector = build(settings, args.classes or 80)
        check_options(settings, detector.used_options)
    size = measure(detector, image_size)
    loss = settings.box_loss if isinstance(detector, DenseDetector) else None
    maps = {part: [shape._asdict() for shape in shapes] for part, shapes in detector.shapes._asdict().items()}

    print(f"{args.name}: {detector.class_count} classes, {image_size}×{image_size} pixels")
    print(f"{'':10}{'parameters':>12}{'GFLOPs':>10}")
    print(f"{'training':10}{size.parameters:12,}{size.gflops:10.2f}")
    print(f"{'deployed':10}{size.parameters_deployed:12,}{size.gflops_deployed:10.2f}")
    for part, shapes in maps.items():
        print(f"{part:10}" + ", ".join("{channels} channels at stride {stride}".format(**shape) for shape in shapes))
    print(f"{'box loss':10}{loss or 'its own'}")
    print(f"{'boxes':10}" + (f"up to {detector.largest_box:g} pixels long" if detector.largest_box else "of any size"))
    print(f"{'NMS':10}{'not needed' if detector.nms_free else 'needed'}")
    described = {"model": args.name, "classes": detector.class_count, "image_size": image_size, "loss": loss}
    return described | asdict(size) | {"nms_free": detector.nms_free, "largest_box": detector.largest_box, "maps": maps}
