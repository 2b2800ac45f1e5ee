"""The steps that make a training sample, in order:

1. mosaic, crop, zoom, shift and flips, as one warp;
2. mixup;
3. the steps under `train.augmentations`: the built-in ones, then a plugin's;
4. the colour change, which is drawn here and applied on the device.

A step under `train.augmentations` has its own random numbers. Turning it on therefore leaves the others' draws as they
were, and runs with and without it stay paired.
"""

import inspect
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from detlab.data.cache import ImageCache
from detlab.data.images import Image
from detlab.errors import InputError, nearest
from detlab.models.plugin import blaming, load_plugin
from detlab.study.schema import Run
from detlab.study.train import TrainSettings
from detlab.train.augment.built_in import AUGMENTATIONS
from detlab.train.augment.mosaic import Mosaic
from detlab.train.augment.sample import Floats, Labels, Sample

Draw = Callable[[np.random.Generator], Sample]


@dataclass(frozen=True)
class Step:
    """One entry of `train.augmentations`."""

    name: str
    function: Callable[..., Any]
    options: dict[str, Any]
    mixes: bool
    """Whether it takes `another`, a function that gives a second sample. Such a step stops when the mosaic does."""

    @property
    def setting(self) -> str:
        return f"train.augmentations.{self.name}"

    def __call__(self, sample: Sample, seed: list[int], draw: Draw) -> Sample:
        random = np.random.default_rng([*seed, zlib.crc32(self.name.encode())])
        another = {"another": partial(draw, random)} if self.mixes else {}
        with blaming(self.setting):
            return _checked(self.function(sample, random, **another, **self.options), sample.image.shape)


def _checked(sample: Any, shape: tuple[int, ...]) -> Sample:
    """A step's result, with its boxes cut to the image and the empty ones dropped."""
    if not isinstance(sample, Sample):
        raise TypeError(f"it returned {type(sample).__name__}. Return the sample")
    image, boxes = np.asarray(sample.image), np.asarray(sample.boxes, np.float64)
    classes, ignored = np.asarray(sample.classes, np.int64), np.asarray(sample.ignored, bool)
    if image.shape != shape or image.dtype != np.uint8:
        raise ValueError(f"its image is {image.shape} {image.dtype}. It must stay {shape} uint8")
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if boxes.shape[1:] != (4,) or not classes.shape == ignored.shape == boxes.shape[:1]:
        shapes = f"{boxes.shape}, {classes.shape} and {ignored.shape}"
        raise ValueError(f"its boxes, classes and ignored are {shapes}. They must be (n, 4), (n,) and (n,)")
    if not np.isfinite(boxes).all() or (boxes[:, 2:] < boxes[:, :2]).any():
        raise ValueError("one of its boxes is not finite, or ends before it starts. Boxes are x1, y1, x2, y2")
    boxes = boxes.clip(0, shape[0])
    checked = Sample(np.require(image, requirements=("C", "W")), boxes, classes, ignored)
    return checked.select(np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1)))


def load_steps(run: Run, root: Path | None) -> list[Step]:
    """The steps that a run turns on: built-in ones first, then its plugin's in the order of that file."""
    if not run.train.augmentations:
        return []
    plugin, steps = load_plugin(run.plugin, root), {}
    order = [*AUGMENTATIONS, *plugin.named("augmentation")]
    for name, options in run.train.augmentations.items():
        if name not in order:
            raise InputError(f"train.augmentations: there is no step '{name}'. {nearest(name, order)}")
        found = plugin.find("augmentation", name, AUGMENTATIONS)
        if unknown := sorted(options.keys() - found.select(options).keys()):
            raise InputError(f"train.augmentations.{name}: this step has no option '{unknown[0]}'. Correct it.")
        steps[name] = Step(name, found.make, options, "another" in inspect.signature(found.make).parameters)
    return [steps[name] for name in order if name in steps]


def try_steps(run: Run, root: Path | None) -> None:
    """Run each of a run's steps as training will, on made-up samples with and without boxes."""

    def made_up(random: np.random.Generator, count: int = 3) -> Sample:
        side = run.train.window
        corners = random.uniform(0, side * 0.75, (count, 2))
        labels = np.hstack([corners, corners + side / 8]), np.zeros(count, np.int64), np.arange(count) == 2
        return Sample(random.integers(256, size=(side, side, 3), dtype=np.uint8), *labels)

    for step in load_steps(run, root):
        for seed in range(16):
            one, other = (step(made_up(np.random.default_rng(seed), seed % 4), [seed], made_up) for _ in range(2))
            if not all(np.array_equal(getattr(one, name), getattr(other, name)) for name in Sample._fields):
                raise InputError(
                    f"{step.setting}: it gives different samples for the same seed. "
                    "Draw every random number from its `random` argument."
                )


class Augmenter:
    """Makes a training sample from a seed, and from nothing else.

    Args:
        images: The training split.
        settings: The recipe.
        steps: From `load_steps`.

    Example:
        >>> sample, colour_change = Augmenter(images, TrainSettings(), [])(canvas, 0, [7], mixing=True)
    """

    def __init__(self, images: ImageCache, settings: TrainSettings, steps: list[Step]) -> None:
        self.mosaic, self.settings, self.steps = Mosaic(images, settings), settings, steps
        self.image_count = len(images.split)

    def __call__(self, canvas: Image, index: int, seed: list[int], mixing: bool) -> tuple[Sample, Floats]:
        """Paint the sample of image `index` on `canvas`. The colour change is one row of `recolour`'s `changes`."""
        settings, random = self.settings, np.random.default_rng(seed)

        def draw(random: np.random.Generator) -> Sample:
            return self.mosaic.paint(np.empty_like(canvas), int(random.integers(self.image_count)), mixing, random)

        sample = self.mosaic.paint(canvas, index, mixing, random)
        if mixing and random.random() < settings.mixup:
            sample = _mixup(sample, draw(random), random.beta(32, 32))
        for step in self.steps:
            if mixing or not step.mixes:
                sample = step(sample, seed, draw)
        if sample.image is not canvas:
            canvas[:] = sample.image
        colour_change = random.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.brightness) + (0, 1, 1)
        return Sample(canvas, *sample.labels), colour_change


def _mixup(sample: Sample, other: Sample, share: float) -> Sample:
    cv2.addWeighted(sample.image, share, other.image, 1 - share, 0, dst=sample.image)
    return Sample(sample.image, *Labels.join([sample.labels, other.labels]))
