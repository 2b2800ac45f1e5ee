"""Training batches. Each sample is a pure function of the seed, the epoch and its place in the epoch.

So runs with one seed see the same samples, whatever their model, worker count, GPU count or micro-batch, and a resumed
run needs no loader state.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from detlab.data.cache import ImageCache
from detlab.data.prefetch import prefetch
from detlab.errors import InputError
from detlab.study.train import TrainSettings
from detlab.train.augment.mosaic import Composer, Labels, blank_ignored
from detlab.train.hardware import Hardware
from detlab.train.losses.assigner import Grid, Pairs, list_pairs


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
    """(B · anchors,): 0 for anchors in an ignored region, which are not taught as background, else 1."""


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


class Loader:
    def __init__(
        self, images: ImageCache, settings: TrainSettings, seed: int, grid: Grid | None, hardware: Hardware
    ) -> None:
        self.settings, self.seed, self.grid, self.hardware = settings, seed, grid, hardware
        self.composer = Composer(images, settings)
        self.image_count = len(images.split)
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

    def epoch(self, epoch: int) -> Iterator[Batch]:
        """This process's parts of every batch, on the device."""
        order = np.random.default_rng([self.seed, epoch]).permutation(self.image_count)
        places = np.arange(self.steps * self.settings.batch).reshape(self.steps, self.hardware.processes, -1)
        parts = places[:, self.hardware.rank].reshape(-1, self.size)
        load, workers = partial(self._load, epoch, order), self.hardware.workers
        for batch in prefetch(load, parts, workers, workers + 1) if workers else map(load, parts):
            yield tree_map_only(Tensor, lambda tensor: tensor.to(self.hardware.device, non_blocking=True), batch)

    def _load(self, epoch: int, order: np.ndarray, places: np.ndarray) -> Batch:
        settings, images = self.settings, order[places % len(order)]
        mixing = epoch < settings.epochs - settings.close_mosaic
        pixels = torch.empty(len(images), settings.window, settings.window, 3, dtype=torch.uint8)
        samples, changes = [], []
        for canvas, place, image in zip(pixels.numpy(), places, images, strict=True):
            random = np.random.default_rng([self.seed, epoch, place + 1])
            samples.append(self.composer.compose(canvas, image, mixing, random))
            changes.append(random.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.brightness))
            if self.grid is None:
                blank_ignored(canvas, samples[-1])
        batch = collate(pixels, torch.tensor(np.add(changes, (0, 1, 1)), dtype=torch.float32), samples, self.grid)
        if self.hardware.device.type != "cuda":
            return batch
        with torch.cuda.device(self.hardware.device):  # A new thread would otherwise open a context on GPU 0.
            return tree_map_only(Tensor, Tensor.pin_memory, batch)
