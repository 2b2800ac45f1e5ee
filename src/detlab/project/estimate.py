"""How long a training will take, from a few real steps on this machine."""

import math
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from detlab.data.record import Dataset
from detlab.errors import InputError
from detlab.models.build import build
from detlab.stages import curate
from detlab.stages.label_index import labelling_teachers, uses_labels
from detlab.stages.unlabelled import Unlabelled
from detlab.study import devices
from detlab.study.lab import Lab
from detlab.study.schema import Job, Run, Study
from detlab.study.train import TrainSettings
from detlab.train import resume
from detlab.train.loader import epoch_size
from detlab.train.precise_bn import MOST_BATCHES
from detlab.train.trainer import Trainer

START_SECONDS = 6.0
"""To import PyTorch, build the model and store it."""
_TIMED_SECONDS, _MOST_CALLS = 1.5, 20
_MOST_PIXELS_ON_A_CPU = 8 * 320**2
"""A CPU's time grows in proportion beyond this, so a larger batch is timed on a part of it."""
_INFERENCE_SHARE = 0.3
"""A forward pass, as a share of a training pass."""


@dataclass(frozen=True)
class Speed:
    """Seconds that one model takes on this machine."""

    pixel: float
    """For each pixel of a batch: loading, and the forward and the backward pass."""
    update: float
    """The optimiser's step and the EMA."""
    save: float

    def inference(self, images: int, size: int) -> float:
        return images * size**2 * self.pixel * _INFERENCE_SHARE

    def training(self, recipe: TrainSettings, dataset: Dataset, unlabelled: int = 0) -> float:
        """From the stage's start to the stored model."""
        steps = recipe.epochs * math.ceil(epoch_size(len(dataset.splits["train"]), unlabelled) / recipe.batch)
        updates = steps / max(round(recipe.nominal_batch / recipe.batch), 1)
        passes = steps + _INFERENCE_SHARE * min(MOST_BATCHES, steps / 10)  # With precise BN.
        scorings = recipe.epochs // recipe.validate_every if recipe.validate_every else 0
        return (
            START_SECONDS
            + passes * recipe.batch * recipe.window**2 * self.pixel
            + updates * self.update
            + recipe.epochs * self.save
            + scorings * self.inference(len(dataset.splits["val"]), recipe.image_size)
        )


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """The mean of a few calls, after one that warms the kernels up."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    work()
    started, calls = now(), 0
    while calls == 0 or (now() - started < _TIMED_SECONDS and calls < _MOST_CALLS):
        work()
        calls += 1
    return (now() - started) / calls


def measure_speed(run: Run, teacher: Run | None, dataset: Dataset, images: Path, root: Path) -> Speed:
    """Compiling takes too long to try, so a compiled run will be quicker than this."""
    batch = run.train.micro_batch or run.train.batch
    if devices.torch_device() == "cpu":
        batch = min(batch, max(2, _MOST_PIXELS_ON_A_CPU // run.train.window**2))
    # The weights never move by themselves, so a pass and an update are timed apart.
    changes = {"batch": batch, "micro_batch": None, "nominal_batch": 10**9, "warmup_epochs": 0, "compile": False}
    recipe = run.train.model_copy(update=changes | {"epochs": run.train.epochs + 1})
    # One batch of images, over and over: a training reads them from the cache too, after its first epoch.
    train = dataset.splits["train"]
    few = train.select([place % batch * len(train) // batch for place in range(batch * (_MOST_CALLS + 1))])
    trainer = Trainer(
        Job("estimate", 0, run.model_copy(update={"train": recipe})),
        build(run.architecture, len(dataset.classes), root),
        build(teacher.architecture, len(dataset.classes), root) if teacher else None,
        replace(dataset, splits={"train": few}),
        images,
        root=root,
    )
    device = trainer.hardware.device
    with closing(trainer.loader), tempfile.TemporaryDirectory() as scratch:
        batches = trainer.loader.epoch(0)
        step = _seconds(lambda: trainer.run_step(0, batches), device)
        update = _seconds(lambda: trainer.optimizer.update(0), device)
        started = time.perf_counter()
        resume.save_state(Path(scratch), {"model": trainer.objective.state_dict(), **trainer.optimizer.state_dict()})
        return Speed(step / (batch * recipe.window**2), update, time.perf_counter() - started)


def estimate(lab: Lab, study: Study, jobs: list[Job]) -> dict[str, float]:
    """Hours for each job's stage. Runs that differ only in what costs no time are timed once."""
    images = lab.images(study.data)
    dataset = Dataset.load(lab.record) if lab.record.is_file() else curate.preview(lab, study)
    if dataset is None or not images.is_dir():
        raise InputError("An estimate is timed on the study's own images. Run `dvc repro curate` first.")
    speeds: dict[str, Speed] = {}
    unlabelled = len(Unlabelled(lab, study.data).images()) if labelling_teachers(study) else 0
    hours = dict.fromkeys((job.stage for job in jobs), 0.0)
    for job in (job for job in jobs if not job.run.is_checkpoint):
        run, recipe = job.run, job.run.train
        network = run.model_dump(exclude={"train", "weights", "seed", "loss", "nwd_constant", "inner_ratio"})
        kind = str([network, recipe.window, recipe.batch, recipe.micro_batch, recipe.optimizer, recipe.freeze])
        if is_new := kind not in speeds:
            speeds[kind] = measure_speed(run, study.teachers.get(job.teacher or ""), dataset, images, lab.root)
        hours[job.stage] = speeds[kind].training(recipe, dataset, unlabelled * uses_labels(study, run)) / 3600
        if is_new:
            print(f"{job.name}: {hours[job.stage]:.2f} h a seed", file=sys.stderr)
    return hours
