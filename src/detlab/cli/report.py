"""Renders the report from what has finished so far, outside the DAG.

Example: detlab report && xdg-open reports/index.html
"""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-score", action="store_true", help="leave out finished models that have no scores yet")


def run(args: argparse.Namespace) -> None:
    from detlab.errors import InputError
    from detlab.stages import report, training
    from detlab.stages.evaluate import Scorer
    from detlab.study.lab import Lab
    from detlab.study.reading import read_study

    lab = Lab.find()
    study = read_study(lab.params)
    finished = [job for job in study.jobs if training.is_finished(lab, study, job)]
    if finished and not args.no_score:
        scorer = Scorer(lab, study)
        try:
            scorer.score(finished, scorer.early)
        except InputError as error:
            print(f"detlab: some models stay unscored: {error}", file=sys.stderr)
    report.run(lab, study)
