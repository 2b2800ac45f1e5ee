"""Make the challenger the champion, if it passes every check.

Example: detlab promote --override "Slower, but the new camera needs the extra class"
"""

from argparse import ArgumentParser, Namespace
from typing import Any

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--version", metavar="N", help="promote this version, whichever is the challenger by now")
    parser.add_argument(
        "--override", metavar="REASON", help="promote despite failed checks; recorded with who and when"
    )


def run(args: Namespace) -> Any:
    from detlab.study.lab import Lab
    from detlab.study.reading import read_study
    from detlab.tracking.registry.review import promote, review
    from detlab.tracking.registry.versions import open_registry

    lab = Lab.find()
    study = read_study(lab.params)
    with open_registry(lab, study) as registry:
        decision = promote(registry, review(lab, study, registry, args.version), args.override)
    despite = f", despite: {', '.join(decision.failed)}" if decision.failed else ""
    print(f"Version {decision.champion} of '{registry.name}' is now the champion{despite}.")
    return decision.model_dump(mode="json")
