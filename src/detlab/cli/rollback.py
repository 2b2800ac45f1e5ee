"""Restore the champion before this one. Run it again to go further back.

Example: detlab rollback --reason "Misses cyclists at night"
"""

from argparse import ArgumentParser, Namespace
from typing import Any

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--reason", help="recorded with who and when")


def run(args: Namespace) -> Any:
    from detlab.study.lab import Lab
    from detlab.study.reading import read_study
    from detlab.tracking.registry.review import rollback
    from detlab.tracking.registry.versions import open_registry

    lab = Lab.find()
    with open_registry(lab, read_study(lab.params)) as registry:
        decision = rollback(registry, args.reason)
    print(f"Version {decision.champion} of '{registry.name}' is the champion again.")
    return decision.model_dump(mode="json")
