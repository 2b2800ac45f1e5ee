"""Make a lab: a git and DVC project that is ready for `dvc repro`.

Example: detlab init my-lab --study custom --data ~/datasets/birds --set train.epochs=50
"""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_study_changes(parser: ArgumentParser) -> None:
    parser.add_argument("--data", metavar="PATH", help="a dataset's folder, its data.yaml, or fiftyone:NAME")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change one setting")
    parser.add_argument("--table", action="append", default=[], metavar="NAME", help="keep only these tables' runs")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--study", default="demo", metavar="NAME", help="the preset to start from (default: demo)")
    add_study_changes(parser)


def run(args: Namespace) -> None:
    from detlab.study.presets import compose, create_lab

    create_lab(args.folder, compose(args.study, args.data, args.set, args.table))
    print(f"Made a lab with the study '{args.study}'. Next: cd {shlex.quote(str(args.folder))} && dvc repro")
