"""Make a lab: a git and DVC project that is ready for `dvc repro`.

Example: detlab init my-lab --data ~/datasets/birds --hours 3
"""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_study_changes(parser: ArgumentParser) -> None:
    parser.add_argument("--data", metavar="PATH", help="a dataset's folder, its data.yaml, or fiftyone:NAME")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change one setting")
    parser.add_argument("--table", action="append", default=[], metavar="NAME", help="keep only these tables' runs")
    custom = parser.add_argument_group("for the study `custom`, which is fitted to the data and to this machine")
    custom.add_argument(
        "--start",
        choices=("published", "imagenet", "scratch"),
        help="published (the default): our model and a COCO-pretrained YOLO; imagenet: our model; scratch: no download",
    )
    custom.add_argument("--hours", type=float, metavar="H", help="how long the study may take (default: up to 2)")
    custom.add_argument("--latency", type=float, metavar="MS", help="the longest time from image to boxes, on this CPU")


def study_text(name: str, args: Namespace) -> str:
    from detlab.errors import InputError
    from detlab.study.presets import compose

    if name == "custom" and args.data:
        from detlab.project.custom.writing import custom_study

        return custom_study(args.data, args.start or "published", args.hours, args.latency, args.set, args.table)
    if (args.start, args.hours, args.latency) != (None, None, None):
        raise InputError(
            "--start, --hours and --latency fit the study `custom` to your data. Give --data and no other study."
        )
    return compose(name, args.data, args.set, args.table)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--study", metavar="NAME", help="the preset to start from (default: custom with --data, else demo)"
    )
    add_study_changes(parser)


def run(args: Namespace) -> None:
    from detlab.study.presets import check_new_folder, create_lab

    name = args.study or ("custom" if args.data else "demo")
    check_new_folder(args.folder)
    create_lab(args.folder, study_text(name, args))
    print(f"Made a lab with the study '{name}'. Next: cd {shlex.quote(str(args.folder))} && dvc repro")
