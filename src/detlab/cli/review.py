"""Show the challenger's review card against the champion, and the decisions so far.

Example: detlab review
"""

from argparse import ArgumentParser, Namespace
from typing import Any

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--version", metavar="N", help="review this version in place of the challenger")


def run(args: Namespace) -> Any:
    from detlab.study.lab import Lab
    from detlab.study.reading import read_study
    from detlab.tracking.registry import review_card
    from detlab.tracking.registry.review import review
    from detlab.tracking.registry.versions import open_registry

    lab = Lab.find()
    study = read_study(lab.params)
    with open_registry(lab, study) as registry:
        found = review(lab, study, registry, args.version)
    if not args.json:
        print(f"# {found.model}\n\n{review_card.render(found)}")
        if found.decisions:
            print(f"\n{review_card.history(found.decisions)}")
    return found.model_dump(mode="json")
