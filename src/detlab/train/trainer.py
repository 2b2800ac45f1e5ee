"""The training loop."""

import copy
import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch._dynamo.exc import TorchDynamoException
from torch.nn.parallel import DistributedDataParallel

from detlab.data.cache import ImageCache
from detlab.data.record import Dataset, Split
from detlab.errors import InputError
from detlab.models.detector import Detector
from detlab.study.schema import Job, Student
from detlab.train import resume
from detlab.train.augment.steps import load_steps
from detlab.train.compiling import first_line, give_up_compiling
from detlab.train.freeze import freeze, modules_of
from detlab.train.hardware import prepare
from detlab.train.loader import Batch, Loader, epoch_size, zoomed
from detlab.train.loss_log import MOST_OVERFLOWS, LossLog, not_finite
from detlab.train.objective import make_objective
from detlab.train.optimizer import Optimizer
from detlab.train.precise_bn import MOST_BATCHES, precise_bn
from detlab.train.progress import Progress

LEAST_LOSS_SCALE = 2**-10
"""FP16's loss scale halves at each update that it skips. Below this, no scale makes the gradients finite."""


class Trainer:
    """Trains one detector on this machine's device.

    Args:
        job: The run and its seed.
        detector: It is moved to the device and trained in place.
        teacher: For a student; else None.
        dataset: Its `train` split is used.
        images: The folder that the dataset's file names start from.
        validate: Scores the EMA every `train.validate_every` epochs, for the training curve.
        root: The folder that the run's `plugin` path starts from.
        unlabelled: More images, with a teacher's labels.

    Example:
        >>> trainer = Trainer(Job("mine", 0, run), build(run.architecture, len(dataset.classes)), None, dataset, images)
        >>> history = list(trainer.train(Path("resume")))
        >>> trained = trainer.model
    """

    def __init__(
        self,
        job: Job,
        detector: Detector,
        teacher: Detector | None,
        dataset: Dataset,
        images: Path,
        validate: Callable[[Detector], dict[str, float]] | None = None,
        root: Path | None = None,
        unlabelled: Split | None = None,
    ) -> None:
        settings, split = job.run.train, dataset.splits["train"]
        self.job, self.settings, self.validate, self.unlabelled = job, settings, validate, unlabelled
        labelled, split = len(split), split.followed_by(unlabelled) if unlabelled else split
        self.hardware = prepare(settings, epoch_size(labelled, len(split) - labelled), detector)
        self.objective = make_objective(job.run, detector, teacher, dataset.classes, self.hardware, root).train()
        freeze(detector, settings.freeze)
        zoom = job.run.teacher_zoom if isinstance(job.run, Student) else 1
        cache, steps = ImageCache(split, images, (zoomed(settings, zoom).image_size,) * 2), load_steps(job.run, root)
        self.loader = Loader(cache, settings, job.seed, self.objective.grid, self.hardware, steps, zoom, labelled)
        self.parallel = None
        if self.hardware.processes > 1:
            self.parallel = DistributedDataParallel(self.objective)
        self.optimizer = Optimizer(self.objective, detector, settings, self.loader.steps, self.hardware)
        in_fp16, length = self.hardware.precision == "fp16", settings.epochs * self.loader.steps
        self._losses = LossLog(job.label, min(MOST_OVERFLOWS, length) if in_fp16 else 1)
        self.history: list[dict[str, float]] = []
        self.gradient_norms: dict[str, float] = {}

    @property
    def model(self) -> Detector:
        """The EMA of the detector, which is what is scored and stored."""
        return self.optimizer.ema.model

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes."""
        return self.hardware.rank == 0

    def train(self, folder: Path) -> Generator[dict[str, float], None, None]:
        """Go on from the state in `folder`, yielding each epoch's row of the history once it is safely stored."""
        self._restore(folder)
        start = f"resuming after epoch {len(self.history)}" if self.history else "starting"
        self._say(f"{self.job.label}  {start} in {self.hardware.precision} on {self.hardware}")
        yield from list(self.history)
        progress = Progress(self.job.label, self.settings.epochs, self.loader.steps, len(self.history))
        with closing(self.loader):
            for epoch in range(len(self.history), self.settings.epochs):
                started = time.perf_counter()
                figures = self.run_epoch(epoch, progress)
                rate = self.optimizer.rate(epoch * self.loader.steps)
                row = {"epoch": epoch + 1, "lr": rate, "seconds": time.perf_counter() - started}
                if self.leads and epoch + 1 == self.settings.epochs:
                    self._precise_bn(epoch)
                interval = self.settings.validate_every
                if self.leads and self.validate and interval and (epoch + 1) % interval == 0:
                    figures |= self.validate(self.model)
                self.history.append(row | figures)
                if self.leads:
                    resume.save_state(folder, self._state())
                self._say(progress.line((epoch + 1) * self.loader.steps, figures))
                yield self.history[-1]

    def run_epoch(self, epoch: int, progress: Progress) -> dict[str, float]:
        # The model's noise starts afresh from each epoch's number, so no generator's state needs storing.
        torch.manual_seed(np.random.SeedSequence([self.job.seed, epoch, self.hardware.rank, 1]).generate_state(1)[0])
        batches = self.loader.epoch(epoch)
        self._losses.start_epoch()
        for done in range(1, self.loader.steps + 1):
            step = epoch * self.loader.steps + done - 1
            self._losses.add(self.run_step(step, batches))
            if progress.is_due and done < self.loader.steps:
                self._say(progress.line(step + 1, self._means(epoch)))
        return self._means(epoch)

    def run_step(self, step: int, batches: Iterator[Batch]) -> dict[str, Tensor]:
        """Learn from one batch, and give its loss terms, still on the device."""
        loader, optimizer = self.loader, self.optimizer
        epoch, due = step // loader.steps, optimizer.is_due(step)
        # Gradients that wait over an epoch's end are averaged first, so that the leader's state stands for everyone's.
        shared = due or (step + 1) % loader.steps == 0
        means: dict[str, Tensor] = {}
        for part, batch in enumerate(islice(batches, loader.parts), 1):
            share = shared and part == loader.parts
            try:
                terms = self._run_pass(batch, epoch, share)
            except TorchDynamoException as error:
                give_up_compiling(self.settings, first_line(error))
                torch.compiler.set_stance("force_eager")
                terms = self._run_pass(batch, epoch, share)
            means = {name: means.get(name, 0) + term.detach() / loader.parts for name, term in terms.items()}
        if step == self.settings.epochs * loader.steps - 1:
            self.gradient_norms = self._gradient_norms(step)
        if due:
            optimizer.update(step)
        return means

    def _run_pass(self, batch: Batch, epoch: int, share: bool) -> dict[str, Tensor]:
        """One forward and backward pass. With `share`, the processes then average their gradients."""
        try:
            with self.parallel.no_sync() if self.parallel and not share else nullcontext():
                terms = (self.parallel or self.objective)(batch, epoch / max(self.settings.epochs - 1, 1))
                # A sum over the batch's images; DDP then divides by the number of processes.
                self.optimizer.backward(
                    torch.stack(list(terms.values())).sum() * self.loader.size * self.hardware.processes
                )
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
                raise self._out_of_memory() from None
            raise
        return terms

    def _precise_bn(self, epoch: int) -> None:
        """On the last epoch's own batches, and on no more than a tenth of all that were trained on."""
        count = min(MOST_BATCHES, math.ceil(self.settings.epochs * self.loader.steps / 10)) * self.loader.parts
        frozen, before = set(modules_of(self.model, self.settings.freeze)), copy.deepcopy(self.model.state_dict())

        def measure() -> None:
            precise_bn(self.model, map(self.objective.images, islice(self.loader.epoch(epoch), count)), frozen)

        with self.hardware.autocast():
            measure()
        if self.hardware.precision == "fp16" and not all(each.isfinite().all() for each in self.model.buffers()):
            self.model.load_state_dict(before)
            measure()  # In FP32.

    def _means(self, epoch: int) -> dict[str, float]:
        means = self._losses.means(epoch)
        # A last update can corrupt the weights before any loss shows it.
        corrupt = not nn.utils.get_total_norm(self.optimizer.parameters).isfinite()
        if corrupt or self.optimizer.scaler.get_scale() < LEAST_LOSS_SCALE:
            raise not_finite(self.job.label, epoch, ["its gradient"])
        return means

    def _out_of_memory(self) -> InputError:
        smaller = [size for size in range(1, self.loader.size) if self.loader.size % size == 0]
        fix = f"Set train.micro_batch to {smaller[-1]}, which keeps the batch size" if smaller else "Set train.crop"
        return InputError(f"{self.job.label}: out of memory on {self.hardware}. {fix}, or lower train.image_size.")

    def _gradient_norms(self, step: int) -> dict[str, float]:
        """For one batch, whatever has accumulated."""
        scale = self.optimizer.scaler.get_scale() * (step - self.optimizer.last_update)
        norms = {
            name: float(layer.weight.grad.norm()) / scale
            for name, layer in self.objective.detector.named_modules()
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.grad is not None
        }
        return {name: norm for name, norm in norms.items() if math.isfinite(norm)}  # An FP16 step may overflow.

    def _say(self, line: str) -> None:
        if self.leads:
            print(line, flush=True)

    def _state(self) -> dict[str, Any]:
        return {
            "objective": self.objective.state_dict(),
            "optimiser": self.optimizer.state_dict(),
            "history": self.history,
            "gradient_norms": self.gradient_norms,
        }

    def _restore(self, folder: Path) -> None:
        held = [resume.load_state(folder) if self.leads else None]
        if self.parallel:
            distributed.broadcast_object_list(held)  # Other machines need not see the leader's folder.
        if state := held[0]:
            self.objective.load_state_dict(state["objective"])
            self.optimizer.load_state_dict(state["optimiser"])
            self.history, self.gradient_norms = state["history"], state["gradient_norms"]
