"""Which run a run starts from, where its `weights` names another one of the study."""

import os
import re
from collections.abc import Iterator

from detlab.errors import InputError, nearest
from detlab.models.published import PUBLISHED
from detlab.study.lab import Lab
from detlab.study.schema import Job, Student, Study, Teacher


def parent_of(lab: Lab, study: Study, job: Job) -> Job | None:
    """At the job's seed, unless `weights` names one. A file in the lab and published weights win over a bare name."""
    if not (weights := job.run.weights):
        return None
    inside = re.fullmatch(r"runs/(?:models|teachers)/([^/]+)", os.path.relpath(lab.root / weights, lab.root))
    if not inside and (weights in PUBLISHED or (lab.root / weights).exists()):
        return None
    name = inside[1] if inside else weights
    if name in study.all_runs:
        jobs = study.jobs_of(name)
        return next((other for other in jobs if other.seed == job.seed), jobs[0])
    found = next((other for other in study.jobs if other.label == name), None)
    if inside and not found:
        raise InputError(
            f"Run '{job.name}' starts from {weights}, which no run of the study makes. {nearest(name, study.all_runs)}"
        )
    return found


def upstream(lab: Lab, study: Study, job: Job) -> Iterator[Job]:
    """The trainings whose models this one needs."""
    if job.teacher:
        yield from study.jobs_of(job.teacher)
    if parent := parent_of(lab, study, job):
        yield parent


def parents(lab: Lab, study: Study) -> dict[str, Job]:
    """By the folder of each job that has one."""
    found = {job.folder: parent for job in study.jobs if (parent := parent_of(lab, study, job))}
    for job in study.jobs:
        chain = [job]
        while parent := found.get(chain[-1].folder):
            if parent.folder in (earlier.folder for earlier in chain):
                circle = " → ".join(each.name for each in (*chain, parent))
                raise InputError(f"Run '{job.name}' starts from itself ({circle}). Change one of their `weights`.")
            if isinstance(job.run, Teacher) and isinstance(parent.run, Student):
                raise InputError(
                    f"Teacher '{job.name}' starts from the student '{parent.name}', but students train after every "
                    "teacher. Copy that model out of runs/, and name the copy."
                )
            chain.append(parent)
    return found


def parent_folders(lab: Lab, study: Study) -> dict[str, str]:
    """As dvc.yaml lists them."""
    return {child: lab.model(job).relative_to(lab.root).as_posix() for child, job in parents(lab, study).items()}
