"""Training batches. Each sample is a pure function of the seed, the epoch and its place in the epoch.

So runs with one seed see the same samples, whatever their model, worker count, GPU count or micro-batch, and a resumed
run needs no loader state.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map_only

from detlab.data.cache import ImageCache
from detlab.data.prefetch import prefetch
from detlab.errors import InputError
from detlab.study.train import TrainSettings
from detlab.train.augment.sample import Labels, blank_ignored
from detlab.train.augment.steps import Augmenter, Step
from detlab.train.hardware import Hardware
from detlab.train.loader_workers import Bytes, Workers
from detlab.train.losses.assigner import Grid, Pairs, list_pairs

MOST_UNLABELLED = 3
"""In an epoch, for each labelled image."""


class Batch(NamedTuple):
    pixels: Tensor
    """(B, H, W, 3) bytes, before `recolour`."""
    colour_changes: Tensor
    boxes: Tensor
    """(objects, 4): x1, y1, x2, y2, image by image."""
    classes: Tensor
    counts: list[int]
    """Objects in each image."""
    pairs: Pairs | None
    background: Tensor | None
    """(B · anchors,): 0 for anchors in an ignored region, which get no background loss, else 1."""


def collate(pixels: Tensor, colour_changes: Tensor, samples: list[Labels], grid: Grid | None) -> Batch:
    labels = Labels.join(samples)
    images = np.repeat(np.arange(len(samples)), [len(sample.boxes) for sample in samples])
    boxes, real = labels.boxes.astype(np.float32), ~labels.ignored
    pairs = background = None
    if grid:
        pairs = list_pairs(grid, boxes[real], images[real])
        region, anchor = grid.inside(boxes[~real])
        background = torch.ones(len(samples) * len(grid.anchors))
        background.numpy()[anchor + images[~real][region] * len(grid.anchors)] = 0
    counts = np.bincount(images[real], minlength=len(samples)).tolist()
    objects = torch.from_numpy(boxes[real]), torch.from_numpy(labels.classes[real])
    return Batch(pixels, colour_changes, *objects, counts, pairs, background)


def epoch_size(labelled: int, unlabelled: int) -> int:
    """Every labelled image, and a fresh draw from the unlabelled ones, which must not drown them."""
    return labelled + min(unlabelled, MOST_UNLABELLED * labelled)


def zoomed(settings: TrainSettings, zoom: float) -> TrainSettings:
    """The recipe for the same samples with more pixels."""
    sizes = {"image_size": round(settings.image_size * zoom), "crop": round(settings.window * zoom)}
    return settings.model_copy(update=sizes)


class Order(NamedTuple):
    """The samples of one pass through the model."""

    epoch: int
    places: NDArray[np.int64]
    """Each sample's place in the epoch."""
    images: NDArray[np.int64]


@dataclass(frozen=True)
class _BatchMaker:
    augmenter: Augmenter
    seed: int
    grid: Grid | None
    zoom: float

    def __call__(self, order: Order, memory: Bytes) -> Any:
        """A `Batch` with NumPy arrays in place of tensors, since those can be sent without a copy."""
        settings = self.augmenter.settings
        mixing = order.epoch < settings.epochs - settings.close_mosaic
        pixels = memory.reshape(-1, settings.window, settings.window, 3)
        labels, changes = [], []
        for canvas, place, image in zip(pixels, order.places.tolist(), order.images.tolist(), strict=True):
            sample, colour_change = self.augmenter(canvas, image, [self.seed, order.epoch, place + 1], mixing)
            if self.grid is None:
                blank_ignored(sample)
            labels.append(sample.labels._replace(boxes=sample.boxes / self.zoom))
            changes.append(colour_change)
        batch = collate(torch.from_numpy(pixels), torch.from_numpy(np.array(changes, np.float32)), labels, self.grid)
        return tree_map_only(Tensor, Tensor.numpy, batch)


class Loader:
    """This process's share of every training batch.

    Args:
        images: The training split.
        settings: The recipe.
        seed: Fixes the order of the images and their augmentation.
        grid: A dense detector's anchors; None for a detector that assigns its own.
        hardware: Gives the device, the number of workers, and this process's place among the others.
        steps: The augmentation steps from `load_steps`.
        zoom: For a teacher, the pixels are this much larger than the recipe's, and so are `images`. The boxes are not.
        labelled: Where only the first so many images have people's labels, and the rest a teacher's.

    Example:
        >>> loader = Loader(images, TrainSettings(), 0, None, Hardware(torch.device("cpu"), "fp32", False, workers=2))
        >>> next(loader.epoch(0)).pixels.shape
        torch.Size([16, 640, 640, 3])
    """

    def __init__(
        self,
        images: ImageCache,
        settings: TrainSettings,
        seed: int,
        grid: Grid | None,
        hardware: Hardware,
        steps: Sequence[Step] = (),
        zoom: float = 1,
        labelled: int | None = None,
    ) -> None:
        self.settings, self.seed, self.hardware = settings, seed, hardware
        self._labelled = labelled or len(images.split)
        self._unlabelled = len(images.split) - self._labelled
        self.image_count = epoch_size(self._labelled, self._unlabelled)
        self.steps = -(-self.image_count // settings.batch)
        """Batches in an epoch. The last is filled up from the first, so that every step has one shape."""
        share, rest = divmod(settings.batch, hardware.processes)
        self.size = min(settings.micro_batch or share, share)
        if rest or share % self.size:
            raise InputError(
                f"train.batch {settings.batch} does not divide evenly among {hardware.processes} processes "
                "and their micro-batches. Change train.batch, train.micro_batch or the number of processes."
            )
        self.parts = share // self.size
        """Passes through the model that this process makes for one batch."""
        cv2.setNumThreads(0)  # Samples are made side by side, each on one core.
        self._make = _BatchMaker(Augmenter(images, zoomed(settings, zoom), list(steps)), seed, grid, zoom)
        self._workers: Workers[Order, Any] | None = None

    def epoch(self, epoch: int) -> Iterator[Batch]:
        """This process's parts of every batch, on the device."""
        batches, device = self._on_host(epoch), self.hardware.device
        if device.type == "cuda":
            pinned = prefetch(lambda batch: tree_map_only(np.ndarray, self._pin, batch), batches, 1, 1)
        else:
            pinned = (tree_map_only(np.ndarray, torch.from_numpy, batch) for batch in batches)
        for batch in pinned:
            yield tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), batch)

    def close(self) -> None:
        """End the workers. A later epoch starts new ones."""
        if self._workers:
            self._workers.close()
            self._workers = None

    def _on_host(self, epoch: int) -> Iterator[Any]:
        random = np.random.default_rng([self.seed, epoch])
        images = random.permutation(self.image_count)
        drawn = random.choice(self._unlabelled, self.image_count - self._labelled, replace=False)
        images[images >= self._labelled] = self._labelled + drawn
        places = np.arange(self.steps * self.settings.batch).reshape(self.steps, self.hardware.processes, -1)
        parts = places[:, self.hardware.rank].reshape(-1, self.size)
        orders = (Order(epoch, part, images[part % len(images)]) for part in parts)
        size = self.size * self._make.augmenter.settings.window**2 * 3
        if not self.hardware.workers:
            return (self._make(order, np.empty(size, np.uint8)) for order in orders)
        # torch's thread pool does not survive a fork, so an operator that used it would wait for ever.
        one_thread = partial(torch.set_num_threads, 1)
        self._workers = self._workers or Workers(self._make, self.hardware.workers, size, one_thread)
        return self._workers.map(orders)

    def _pin(self, array: NDArray[Any]) -> Tensor:
        """A copy that the GPU can fetch while it computes. `Tensor.pin_memory` would copy with every core."""
        with torch.cuda.device(self.hardware.device):  # A new thread would otherwise open a context on GPU 0.
            pinned = torch.empty(array.shape, dtype=torch.from_numpy(array).dtype, pin_memory=True)
        np.copyto(pinned.numpy(), array)
        return pinned
