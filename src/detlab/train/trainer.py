"""The training loop."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detlab.data.cache import ImageCache
from detlab.data.record import Dataset
from detlab.errors import InputError
from detlab.models.detector import Detector
from detlab.study.evaluate import EvaluateSettings
from detlab.study.schema import Job
from detlab.train import resume
from detlab.train.augment.steps import load_steps
from detlab.train.hardware import prepare
from detlab.train.loader import Batch, Loader
from detlab.train.objective import make_objective
from detlab.train.optimizer import Optimizer
from detlab.train.precise_bn import MOST_BATCHES, precise_bn
from detlab.train.progress import Progress
from detlab.train.validation import validate


class Trainer:
    def __init__(
        self,
        job: Job,
        detector: Detector,
        teacher: Detector | None,
        dataset: Dataset,
        images: Path,
        evaluate: EvaluateSettings | None = None,
        root: Path | None = None,
    ) -> None:
        """`evaluate` says how the training curve is scored."""
        self.evaluate = evaluate or EvaluateSettings()
        self.job, self.settings, self.dataset = job, job.run.train, dataset
        self.hardware = prepare(self.settings, len(dataset.splits["train"]), detector)
        self.objective = make_objective(job.run, detector, teacher, dataset.classes, self.hardware, root).train()
        frame = (self.settings.image_size, self.settings.image_size)
        self.images = {name: ImageCache(dataset.splits[name], images, frame) for name in ("train", "val")}
        self.loader = Loader(
            self.images["train"], self.settings, job.seed, self.objective.grid, self.hardware, load_steps(job.run, root)
        )
        self.parallel = None
        if self.hardware.processes > 1:
            self.parallel = DistributedDataParallel(self.objective)
        self.optimizer = Optimizer(self.objective, detector, self.settings, self.loader.steps, self.hardware)
        self.history: list[dict[str, float]] = []
        self.gradient_norms: dict[str, float] = {}

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes."""
        return self.hardware.rank == 0

    def train(self, folder: Path) -> Iterator[dict[str, float]]:
        """Go on from the state in `folder`, yielding each epoch's row of the history once it is safely stored."""
        self._restore(folder)
        start = f"resuming after epoch {len(self.history)}" if self.history else "starting"
        self._say(f"{self.job.label}  {start} in {self.hardware.precision} on {self.hardware}")
        yield from list(self.history)
        progress = Progress(self.job.label, self.settings.epochs, self.loader.steps, len(self.history))
        for epoch in range(len(self.history), self.settings.epochs):
            started = time.perf_counter()
            figures = self.run_epoch(epoch, progress)
            row = {"epoch": epoch + 1, "lr": self.optimizer.rate(epoch), "seconds": time.perf_counter() - started}
            if self.leads and epoch + 1 == self.settings.epochs:
                self._settle(epoch)
            interval = self.settings.validate_every
            if self.leads and interval and (epoch + 1) % interval == 0:
                pixels = self.loader.size * self.settings.window**2
                figures |= validate(
                    self.optimizer.average, self.dataset, self.images["val"], pixels, self.hardware, self.evaluate
                )
            self.history.append(row | figures)
            if self.leads:
                resume.save_state(folder, self._state())
            self._say(progress.line((epoch + 1) * self.loader.steps, figures))
            yield self.history[-1]

    def run_epoch(self, epoch: int, progress: Progress) -> dict[str, float]:
        # The model's noise starts afresh from each epoch's number, so no generator's state needs storing.
        torch.manual_seed(np.random.SeedSequence([self.job.seed, epoch, self.hardware.rank, 1]).generate_state(1)[0])
        batches, sums = self.loader.epoch(epoch), dict[str, Tensor]()
        for done in range(1, self.loader.steps + 1):
            step = epoch * self.loader.steps + done - 1
            for name, term in self.run_step(step, batches).items():
                sums[name] = sums.get(name, 0) + term
            if progress.is_due and done < self.loader.steps:
                self._say(progress.line(step + 1, self._means(sums, done, epoch)))
        return self._means(sums, self.loader.steps, epoch)

    def run_step(self, step: int, batches: Iterator[Batch]) -> dict[str, Tensor]:
        """Learn from one batch, and give its loss terms, still on the device."""
        loader, optimizer = self.loader, self.optimizer
        epoch, due = step // loader.steps, optimizer.is_due(step)
        # Gradients that wait over an epoch's end are averaged first, so that the leader's state stands for everyone's.
        shared = due or (step + 1) % loader.steps == 0
        means: dict[str, Tensor] = {}
        for part, batch in enumerate(islice(batches, loader.parts), 1):
            alone = (
                self.parallel.no_sync() if self.parallel and not (shared and part == loader.parts) else nullcontext()
            )
            try:
                with alone:
                    terms = (self.parallel or self.objective)(batch, epoch / max(self.settings.epochs - 1, 1))
                    # A sum over the batch's images; DDP then divides by the number of processes.
                    total = torch.stack(list(terms.values())).sum() * loader.size * self.hardware.processes
                    optimizer.scaler.scale(total).backward()
            except RuntimeError as error:
                if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
                    raise self._out_of_memory() from None
                raise
            means = {name: means.get(name, 0) + term.detach() / loader.parts for name, term in terms.items()}
        if step == self.settings.epochs * loader.steps - 1:
            self.gradient_norms = self._gradient_norms(step)
        if due:
            optimizer.update(step)
        return means

    def _settle(self, epoch: int) -> None:
        """On the last epoch's own batches, and on no more than a tenth of all that were trained on."""
        count = min(MOST_BATCHES, math.ceil(self.settings.epochs * self.loader.steps / 10)) * self.loader.parts
        with self.hardware.autocast():
            precise_bn(self.optimizer.average, map(self.objective.images, islice(self.loader.epoch(epoch), count)))

    def _means(self, sums: dict[str, Tensor], steps: int, epoch: int) -> dict[str, float]:
        means = {name: float(total) / steps for name, total in sums.items()}
        broken = [name for name, mean in means.items() if not math.isfinite(mean)]
        # A last update can spoil the weights before any loss shows it.
        if not broken and not nn.utils.get_total_norm(self.optimizer.parameters).isfinite():
            broken = ["its gradient"]
        if broken:
            raise InputError(
                f"{self.job.label}: the loss is not finite in epoch {epoch + 1}, in: {', '.join(broken)}. "
                "Lower train.lr, lengthen train.warmup_epochs, or set train.precision to fp32."
            )
        return {f"loss/{name}": mean for name, mean in means.items()}

    def _out_of_memory(self) -> InputError:
        smaller = [size for size in range(1, self.loader.size) if self.loader.size % size == 0]
        cure = f"Set train.micro_batch to {smaller[-1]}, which keeps the batch size" if smaller else "Set train.crop"
        return InputError(f"{self.job.label}: out of memory on {self.hardware}. {cure}, or lower train.image_size.")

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
