"""The one way from images to boxes, for every runtime: scoring, timing and prediction all take it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detlab.data.images import Image, fitted_size, letterbox, resize_to_fit, undo_letterbox
from detlab.data.prefetch import prefetch
from detlab.deploy.inference import slicing
from detlab.deploy.metadata import STRIDE, Frame
from detlab.deploy.runtimes.base import Runner
from detlab.models.nms import Boxes, select, suppress
from detlab.study import machine
from detlab.study.evaluate import EvaluateSettings


class _View(NamedTuple):
    """The whole of an image, or one tile of it, as the network sees it."""

    owner: int
    window: slicing.Window
    pixels: Image


@dataclass(frozen=True)
class Pipeline:
    """Letterboxes images, runs the network, and gives each image's boxes in its own pixels.

    >>> (boxes,) = Pipeline(runner, EvaluateSettings(confidence=0.25), multi_label=False).detect([image])
    """

    runner: Runner
    settings: EvaluateSettings
    multi_label: bool
    """Whether a box may come once for each of several classes."""
    trim: bool = False
    """Leave out the padding, where the runner takes any size."""
    batch: int | None = None
    """By default the most that the runner takes."""
    labels: Sequence[int] | None = None
    """The only classes to look for; by default all."""
    caps_each_tile: bool = False
    """Whether `max_detections` holds for each tile of a sliced image, and not for the whole image."""

    def detect(self, images: Sequence[Image]) -> list[Boxes]:
        return [found for (found,) in self._finish([], images, self._views(images))]

    def stream[T](self, items: Iterable[T], read: Callable[[T], Image]) -> Iterator[tuple[T, Image, Boxes]]:
        """In order. Other threads read ahead, and a concurrent runner takes one image on each core."""
        return ((item, image, found) for item, image, (found,) in self.stream_with([], items, read))

    def stream_with[T](
        self, others: Sequence["Pipeline"], items: Iterable[T], read: Callable[[T], Image]
    ) -> Iterator[tuple[T, Image, list[Boxes]]]:
        """`stream`, giving this pipeline's boxes and then those that `others` choose from the same network output."""

        def start(group: list[T]) -> tuple[list[T], list[Image], Iterable[_View], list[list[Boxes]]]:
            images = [read(item) for item in group]
            # A large image has hundreds of tiles, so they are cut only as the network takes them.
            views = self._views(images) if self.settings.slice else list(self._views(images))
            return group, images, views, self._finish(others, images, views) if self.runner.concurrent else []

        threads = machine.threads()
        for group, images, views, found in prefetch(start, _groups(items, self._batch), threads, threads + 2):
            yield from zip(group, images, found or self._finish(others, images, views), strict=True)

    @property
    def _batch(self) -> int:
        return self.batch or self.runner.description.max_batch

    def _frame(self, size: tuple[int, int]) -> Frame:
        frame = self.runner.description.frame
        if not self.trim:
            return frame
        width, height = (STRIDE * math.ceil(side / STRIDE) for side in fitted_size(size, frame))
        return width, height

    def _views(self, images: Sequence[Image]) -> Iterator[_View]:
        for owner, image in enumerate(images):
            for window in slicing.windows(_size(image), self.settings.slice, self.settings.slice_overlap):
                part = image[window.top : window.top + window.height, window.left : window.left + window.width]
                frame = self._frame(_size(part))
                yield _View(owner, window, letterbox(resize_to_fit(part, frame), frame))

    def _finish(
        self, others: Sequence["Pipeline"], images: Sequence[Image], views: Iterable[_View]
    ) -> list[list[Boxes]]:
        """For each image, each pipeline's boxes."""
        pipelines = [self, *others]
        parts: list[list[list[Boxes]]] = [[[] for _ in pipelines] for _ in images]
        for frame, alike in groupby(views, lambda view: _size(view.pixels)):
            for batch in _groups(alike, self._batch):
                output = self.runner(np.stack([view.pixels for view in batch]))
                if not np.isfinite(output).all():
                    raise FloatingPointError("The network's output holds NaN or infinity.")
                for index, pipeline in enumerate(pipelines):
                    for (owner, window, _), found in zip(batch, pipeline._select(output), strict=True):
                        found = undo_letterbox(found, (window.width, window.height), frame)
                        parts[owner][index].append(slicing.place(found, window, _size(images[owner])))
        return [[pipeline._merge(tiles) for pipeline, tiles in zip(pipelines, own, strict=True)] for own in parts]

    def _select(self, output: NDArray[np.float32]) -> list[Boxes]:
        runner, settings, labels = self.runner, self.settings, self.labels
        if runner.description.gives_boxes:
            wanted = output[..., 4] > settings.confidence
            if labels is not None:
                wanted &= np.isin(output[..., 5], labels)
            return [rows[kept][: settings.max_detections] for rows, kept in zip(output, wanted, strict=True)]
        if labels is not None:
            output = output[:, [0, 1, 2, 3, *(4 + label for label in labels)]]
        found = select(
            output, settings.confidence, settings.iou, settings.max_detections, self.multi_label, runner.nms_free
        )
        if labels is not None:
            for boxes in found:
                boxes[:, 5] = np.take(labels, boxes[:, 5].astype(int))
        return found

    def _merge(self, tiles: list[Boxes]) -> Boxes:
        if len(tiles) == 1:
            return tiles[0]
        limit = self.settings.max_detections * (len(tiles) if self.caps_each_tile else 1)
        return suppress(np.concatenate(tiles), self.settings.iou, limit)


def _size(image: Image) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


def _groups[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group
