"""The `teacher`, `train` and `distill` stages: what identifies a training, and how one is started."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from detlab.errors import InputError
from detlab.files import remove, value_digest
from detlab.models.model_card import CARD, WEIGHTS, ModelCard
from detlab.stages.inputs import content_digest, describe
from detlab.study import machine
from detlab.study.lab import Lab
from detlab.study.schema import Job, Student, Study


def _user_files(lab: Lab, study: Study, name: str) -> list[str]:
    run = study.all_runs[name]
    # Starting weights that are no file are published ones, which their name identifies.
    return run.files + ([run.weights] if run.weights and (lab.root / run.weights).exists() else [])


def inputs(lab: Lab, study: Study, name: str) -> dict[str, Any]:
    files = {file: content_digest(lab.root / file) for file in _user_files(lab, study, name)}
    return {"run": study.all_runs[name].model_dump(mode="json"), "files": files}


def lesson(lab: Lab, study: Study, teacher: str) -> dict[str, Any] | None:
    """What a student takes from this teacher; None until the teacher has been trained as the study now asks."""
    (job,) = study.jobs_of(teacher)
    if not is_finished(lab, study, job):
        return None
    settings = inputs(lab, study, teacher)
    return {
        "weights": content_digest(lab.model(job) / WEIGHTS),
        "architecture": job.run.architecture.model_dump(mode="json"),
        "files": settings["files"],
    }


def key(lab: Lab, study: Study, job: Job) -> str:
    """The hash of everything that a training reads."""
    taught = lesson(lab, study, job.teacher) if job.teacher else None
    return value_digest([job.label, describe(lab, study, "train", job.name), content_digest(lab.record), taught])


def is_finished(lab: Lab, study: Study, job: Job) -> bool:
    if not (lab.model(job) / CARD).is_file() or not lab.record.is_file():
        return False
    origin = ModelCard.read(lab.model(job)).origin
    return origin is not None and origin.key == key(lab, study, job)


def resume_folder(lab: Lab, study: Study, job: Job) -> Path:
    return lab.resume / f"{job.label}-{key(lab, study, job)[:16]}"


def forget_finished(lab: Lab, study: Study) -> None:
    """Delete the resume state of trainings that DVC has recorded. Until then a kill could still lose their outputs."""
    for job in study.jobs:
        if is_finished(lab, study, job):
            remove(resume_folder(lab, study, job))


def check(lab: Lab, study: Study) -> None:
    """Build each run's model once, and remember that it could be built, since that needs torch."""
    for name in study.all_runs:
        for file in _user_files(lab, study, name):
            path = lab.root / file
            if not path.exists():
                raise InputError(f"Run '{name}' needs {file}, which is not in the lab. Correct the path.")
            if path.resolve().is_relative_to(lab.models.parent.resolve()):
                raise InputError(f"Run '{name}' reads {file}, which `dvc repro` may rewrite. Copy it out of runs/.")
    for name, run in study.all_runs.items():
        teacher = run.teacher if isinstance(run, Student) else None
        parts = [describe(lab, study, "train", part) for part in (name, teacher) if part]
        passed = lab.state / "checked" / value_digest(parts)
        if not passed.exists():
            from detlab.train.feasibility import check_run

            check_run(name, run, study.teachers[teacher] if teacher else None, lab.root)
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()


def run(lab: Lab, study: Study, name: str, seed: str | None = None) -> None:
    if (arguments := machine.TORCHRUN.get()) and "RANK" not in os.environ:
        launcher = [sys.executable, "-m", "torch.distributed.run", *shlex.split(arguments)]
        if status := subprocess.run([*launcher, "-m", "detlab", *sys.argv[1:]]).returncode:
            raise SystemExit(status)
        return
    from detlab.stages.train_model import train_model

    (job,) = (job for job in study.jobs_of(name) if seed in (None, str(job.seed)))
    train_model(lab, study, job)
