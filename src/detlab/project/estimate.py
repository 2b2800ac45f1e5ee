"""How long a study's trainings will take, from a few real steps on this machine."""

import sys
import time
from dataclasses import replace

import torch

from detlab.data.record import Dataset
from detlab.errors import InputError
from detlab.models.build import build
from detlab.models.checkpoint import read_checkpoint
from detlab.models.detector import Detector
from detlab.study.lab import Lab
from detlab.study.schema import Job, Run, Study
from detlab.train.trainer import Trainer

TIMED_STEPS = 3


def estimate(lab: Lab, study: Study, jobs: list[Job]) -> dict[str, float]:
    """Hours for each job's stage. Compiling takes too long to try, so a compiled run will be quicker than this."""
    if not lab.record.is_file():
        raise InputError("An estimate is timed on the study's own images. Run `dvc repro curate` first.")
    dataset = Dataset.load(lab.record)
    one_of_each = {job.name: job for job in jobs}
    hours = {name: _hours(lab, study, job, dataset) for name, job in one_of_each.items()}
    return {job.stage: hours[job.name] for job in jobs}


def _untrained(lab: Lab, run: Run, dataset: Dataset) -> Detector:
    if run.is_checkpoint:
        return read_checkpoint(lab.root / run.model)[0]
    return build(run.architecture, len(dataset.classes), lab.root)


def _hours(lab: Lab, study: Study, job: Job, dataset: Dataset) -> float:
    if job.run.is_checkpoint:
        return 0.0
    print(f"Timing {job.name}", file=sys.stderr)
    recipe = job.run.train.model_copy(update={"compile": False})
    teacher = _untrained(lab, study.teachers[job.teacher], dataset) if job.teacher else None
    job = replace(job, run=job.run.model_copy(update={"train": recipe}))
    trainer = Trainer(job, _untrained(lab, job.run, dataset), teacher, dataset, lab.images(study.data), root=lab.root)
    steps = min(TIMED_STEPS, trainer.loader.steps)
    for _ in ("decodes the images and warms the kernels up", "is timed"):
        batches, started = trainer.loader.epoch(0), time.perf_counter()
        for step in range(steps):
            trainer.run_step(step, batches)
        if trainer.hardware.device.type == "cuda":
            torch.cuda.synchronize()
    return (time.perf_counter() - started) / steps * trainer.loader.steps * recipe.epochs / 3600
