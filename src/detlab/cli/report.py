"""Renders the report from what has finished so far, outside the DAG.

Example: detlab report && xdg-open reports/index.html
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-score", action="store_true", help="leave out finished models that have no scores yet")


def run(args: argparse.Namespace) -> None:
    from detlab.stages.report import run_early
    from detlab.study.dag import refuse_outdated
    from detlab.study.lab import Lab
    from detlab.study.reading import read_study

    lab = Lab.find()
    refuse_outdated(lab)
    run_early(lab, read_study(lab.params), score=not args.no_score)
