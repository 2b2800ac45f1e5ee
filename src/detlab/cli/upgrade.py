"""Bring a lab from an earlier release of detlab up to date. It keeps every model, and trains nothing.

Example: dvc pull && detlab upgrade && dvc repro
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--skip-missing",
        action="store_true",
        help="go on without models of dvc.lock that this machine lacks",
    )


def run(args: Namespace) -> None:
    from detlab.project.upgrade import upgrade
    from detlab.study.lab import Lab

    upgrade(Lab.find(), args.skip_missing)
