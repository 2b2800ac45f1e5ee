"""Run one stage's command. DVC calls this; people call `dvc repro`.

Example: detlab stage train yolo11n 0
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("stage", help="a stage of dvc.yaml")
    parser.add_argument("arguments", nargs="*", help="its run and seed, or its target")


def run(args: Namespace) -> None:
    from detlab.errors import InputError, nearest
    from detlab.stages.dispatch import run_stage
    from detlab.stages.inputs import STAGES
    from detlab.study.lab import Lab

    if args.stage not in STAGES:
        raise InputError(f"There is no stage '{args.stage}'. {nearest(args.stage, STAGES)}")
    run_stage(Lab.find(), args.stage, args.arguments)
