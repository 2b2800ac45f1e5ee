"""Check the study, and show which stages `dvc repro` would run, and why each training would.

Example: detlab plan --estimate
"""

from argparse import ArgumentParser, Namespace
from typing import Any

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--estimate", action="store_true", help="time a few steps of each training on this machine")


def run(args: Namespace) -> dict[str, Any]:
    from detlab.study.lab import Lab
    from detlab.study.reading import read_study

    lab = Lab.find()
    read_study(lab.params)  # A typing slip is refused before the stages' modules are loaded.
    from detlab.project.plan import plan
    from detlab.stages.check import checked_study

    study = checked_study(lab)
    steps = plan(lab, study)
    waiting = {step.name for step in steps if not step.cached}
    jobs = [job for job in study.jobs if job.stage in waiting]
    hours: dict[str, float] = {}
    if args.estimate and jobs:
        from detlab.project.estimate import estimate

        hours = estimate(lab, study, jobs)
    if not args.json:
        for step in steps:
            length = f"  {hours[step.name]:.2f} h" if step.name in hours else ""
            reason = f"  ({step.reason})" if step.reason else ""
            print(f"{'cached' if step.cached else 'to run'}  {step.name}{length}{reason}")
        print(f"{len(waiting)} of {len(steps)} stages to run, {len(jobs)} of them trainings.")
        if hours:
            print(f"Training will take about {sum(hours.values()):.2f} hours here, one run at a time, uncompiled.")
    return {
        "stages": [{**vars(step), "hours": hours.get(step.name)} for step in steps],
        "hours": sum(hours.values()) if args.estimate else None,
    }
