"""Say what this machine can run, and how to get the rest. Exits with status 1 if a needed part is broken.

Example: detlab doctor
"""

from argparse import ArgumentParser, Namespace
from typing import Any

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    pass


def run(args: Namespace) -> dict[str, Any]:
    from dataclasses import asdict

    from detlab.project.doctor import examine

    findings = list(examine())
    if not args.json:
        for finding in findings:
            state = "ok" if finding.ok else "BROKEN" if finding.required else "absent"
            print(f"{state:7} {finding.name}: {finding.detail}")
    args.status = int(any(finding.required and not finding.ok for finding in findings))
    return {"checks": [asdict(finding) for finding in findings]}
