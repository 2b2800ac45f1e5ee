"""Switch this lab to another study. Edits that are not committed are never overwritten.

Example: detlab use yolo-dos --table losses --set "seeds=[0, 1, 2]"
"""

from argparse import ArgumentParser, Namespace

from detlab.cli.init import add_study_changes, study_text


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="NAME", help="a preset, such as demo, custom, yolo-dos or yolo-ds")
    add_study_changes(parser)


def run(args: Namespace) -> None:
    from detlab.study.lab import Lab
    from detlab.study.presets import switch_study

    switch_study(Lab.find(), study_text(args.study, args))
    print(f"params.yaml now holds the study '{args.study}'. Next: detlab plan, then dvc repro")
