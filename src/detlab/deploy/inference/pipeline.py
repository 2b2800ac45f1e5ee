"""The one way from images to boxes, for every runtime: scoring, timing and prediction all take it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import NamedTuple, TypeVar

import numpy as np

from detlab.data.images import Image, fitted_size, letterbox, resize_to_fit, undo_letterbox
from detlab.data.prefetch import prefetch
from detlab.deploy.inference import slicing
from detlab.deploy.metadata import STRIDE, Frame
from detlab.deploy.runtimes.base import Runner
from detlab.models.nms import Boxes, select, suppress
from detlab.study import machine
from detlab.study.evaluate import EvaluateSettings

T = TypeVar("T")


class _View(NamedTuple):
    """One window of one image, as the network sees it."""

    owner: int
    window: slicing.Window
    pixels: Image


@dataclass(frozen=True)
class Pipeline:
    runner: Runner
    settings: EvaluateSettings
    multi_label: bool
    trim: bool = False
    """Leave out the padding, where the runner takes any size."""
    batch: int | None = None
    """By default the most that the runner takes."""

    def detect(self, images: Sequence[Image]) -> list[Boxes]:
        return self._finish(images, self._views(images))

    def stream(self, items: Iterable[T], read: Callable[[T], Image]) -> Iterator[tuple[T, Image, Boxes]]:
        """In order. Other threads read ahead, and a concurrent runner takes one image on each core."""

        def start(group: list[T]) -> tuple[list[T], list[Image], list[_View], list[Boxes]]:
            images = [read(item) for item in group]
            views = self._views(images)
            return group, images, views, self._finish(images, views) if self.runner.concurrent else []

        threads = machine.threads()
        for group, images, views, found in prefetch(start, _groups(items, self._batch), threads, threads + 2):
            yield from zip(group, images, found or self._finish(images, views), strict=True)

    @property
    def _batch(self) -> int:
        return self.batch or self.runner.description.max_batch

    def _frame(self, size: tuple[int, int]) -> Frame:
        frame = self.runner.description.frame
        if not self.trim:
            return frame
        width, height = (STRIDE * math.ceil(side / STRIDE) for side in fitted_size(size, frame))
        return width, height

    def _views(self, images: Sequence[Image]) -> list[_View]:
        views = []
        for owner, image in enumerate(images):
            for window in slicing.windows(_size(image), self.settings.slice, self.settings.slice_overlap):
                part = image[window.top : window.top + window.height, window.left : window.left + window.width]
                frame = self._frame(_size(part))
                views.append(_View(owner, window, letterbox(resize_to_fit(part, frame), frame)))
        return views

    def _finish(self, images: Sequence[Image], views: list[_View]) -> list[Boxes]:
        parts: list[list[Boxes]] = [[] for _ in images]
        for frame, alike in groupby(views, lambda view: _size(view.pixels)):
            for batch in _groups(alike, self._batch):
                for (owner, window, _), found in zip(batch, self._boxes(batch), strict=True):
                    found = undo_letterbox(found, (window.width, window.height), frame)
                    parts[owner].append(slicing.place(found, window, _size(images[owner])))
        iou, limit = self.settings.iou, self.settings.max_detections
        return [found[0] if len(found) == 1 else suppress(np.concatenate(found), iou, limit) for found in parts]

    def _boxes(self, views: list[_View]) -> list[Boxes]:
        runner, settings = self.runner, self.settings
        output = runner(np.stack([view.pixels for view in views]))
        if not np.isfinite(output).all():
            raise FloatingPointError("The network's output holds NaN or infinity.")
        if runner.description.gives_boxes:
            return [rows[rows[:, 4] > settings.confidence][: settings.max_detections] for rows in output]
        return select(
            output, settings.confidence, settings.iou, settings.max_detections, self.multi_label, runner.nms_free
        )


def _size(image: Image) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


def _groups(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group
