"""From a batch to its loss terms, for any detector, with or without a teacher."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detlab.data.classes import list_classes, match_classes
from detlab.models.detector import DenseDetector, Detector, SelfTrainingDetector
from detlab.study.schema import Run, Student
from detlab.train import parts
from detlab.train.augment.colour import recolour
from detlab.train.depthwise import FastDepthwise
from detlab.train.distill.distiller import Distiller
from detlab.train.hardware import Hardware
from detlab.train.loader import Batch
from detlab.train.losses.assigner import Grid
from detlab.train.losses.detection_loss import DetectionLoss, Logits, run_branch

# A head with a one-to-one branch moves its effort there as training goes on.
FIRST_ONE_TO_MANY_SHARE, LAST_ONE_TO_MANY_SHARE = 0.8, 0.1


def _on_device(function: Callable[..., Any], hardware: Hardware) -> Callable[..., Any]:
    if not hardware.compiled:
        return function
    return torch.compile(function, dynamic=False, mode="reduce-overhead" if hardware.device.type == "cuda" else None)


class Objective(nn.Module):
    """Holds every parameter that is trained, so it is what the optimiser and DDP are given."""

    def __init__(
        self, detector: Detector, distiller: Distiller | None, run: Run, hardware: Hardware, root: Path | None = None
    ) -> None:
        super().__init__()
        self.detector, self.distiller, self.hardware = detector, distiller, hardware
        self.window = run.train.window
        self.grid: Grid | None = None
        if isinstance(detector, DenseDetector):
            self.grid = Grid(tuple(shape.stride for shape in detector.shapes.neck), *(run.train.window,) * 2)
            self.loss = DetectionLoss(self.grid, detector.box_bins, parts.box_loss(run, root), run.train)
        self.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if distiller:
            distiller.teacher.to(hardware.device, hardware.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        on_onednn = hardware.device.type == "cpu" and not hardware.compiled
        self._kernels = FastDepthwise(hardware.dtype) if on_onednn else nullcontext()
        self._network = _on_device(self._run_network, hardware)
        self._recolour = torch.compile(recolour, dynamic=False) if hardware.compiled else recolour

    def images(self, batch: Batch) -> Tensor:
        """(B, 3, H, W), channels last, as the detector sees them."""
        return self._shrunk(self._teachers_images(batch))

    def _shrunk(self, images: Tensor) -> Tensor:
        return (
            images
            if images.shape[2] == self.window
            else F.interpolate(images, self.window, mode="bilinear", antialias=True)
        )

    def _teachers_images(self, batch: Batch) -> Tensor:
        # Uncompiled on a CPU, a few rows of pixels at a time stay in its cache through all the colour arithmetic.
        whole = self.hardware.compiled or self.hardware.device.type != "cpu"
        size = len(batch.pixels) if whole else max(1, 2**18 // batch.pixels[0, ..., 0].numel())
        chunks = zip(batch.pixels.split(size), batch.colour_changes.split(size), strict=True)
        return torch.cat([self._recolour(*chunk) for chunk in chunks]).permute(0, 3, 1, 2)

    def _run_network(self, images: Tensor) -> tuple[list[Logits], dict[str, Tensor]]:
        """The part of a step whose shapes never change, and so can be compiled."""
        assert isinstance(self.detector, DenseDetector)
        maps = self.detector.maps(self._shrunk(images))
        # A one-to-one branch learns from the maps, but does not shape them.
        inputs = maps.neck, [level.detach() for level in maps.neck]
        branches = [run_branch(*pair) for pair in zip(self.detector.branches, inputs, strict=False)]
        return branches, {"distill": self.distiller(images, maps, branches)} if self.distiller else {}

    def forward(self, batch: Batch, progress: float = 0.0) -> dict[str, Tensor]:
        """Each term as a mean over the batch. `progress` runs from 0 in the first epoch to 1 in the last."""
        images = self._teachers_images(batch)
        if isinstance(self.detector, SelfTrainingDetector):
            with self.hardware.autocast():
                truth = (list(column.split(batch.counts)) for column in (batch.boxes, batch.classes))
                terms, maps = self.detector.losses(self._shrunk(images), *truth)
                return terms | ({"distill": self.distiller(images, maps)} if self.distiller else {})
        with self.hardware.autocast(), self._kernels:
            branches, distilled = self._network(images)
        terms = self.loss(branches[0], batch)
        if len(branches) > 1:
            share = FIRST_ONE_TO_MANY_SHARE + progress * (LAST_ONE_TO_MANY_SHARE - FIRST_ONE_TO_MANY_SHARE)
            single = self.loss(branches[1], batch, one_to_one=True)
            terms = {name: share * term + (1 - share) * single[name] for name, term in terms.items()}
        return terms | distilled


def make_objective(
    run: Run, detector: Detector, teacher: Detector | None, classes: list[str], hardware: Hardware, root: Path | None
) -> Objective:
    """The objective of a run, with its box loss and distillation method found by name.

    Args:
        teacher: The trained teacher, for a student.
        classes: The dataset's class names, to match the teacher's against.
        root: The folder where the path of the run's plugin starts.
    """
    distiller = None
    if isinstance(run, Student):
        assert teacher is not None
        distiller = Distiller(parts.distill_methods(run, root), detector, teacher, classes, run)
        match = match_classes(classes, teacher.class_names or classes)
        if match.only_source and hardware.rank == 0:
            print(
                f"The teacher lacks the classes {list_classes(match.only_source)}. Its feature maps are distilled all "
                f"the same. Class outputs can be compared for the other {len(match.pairs)} only."
            )
        if distiller.leaves_out_head and hardware.rank == 0:
            print("The method `head` is left out: it needs two YOLO heads with a stride and a class name in common.")
    return Objective(detector, distiller, run, hardware, root)
