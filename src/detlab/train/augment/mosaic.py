"""The geometry of a training sample: mosaic, crop, zoom, shift and flips.

Each image is warped once, straight into its part of the sample. That reads fewer bytes than copying the four-times
larger mosaic to the device would, so it stays on the host. The layout is worked out in plain floats, one axis at a
time, because a NumPy call on two numbers costs as much as warping a thousand pixels.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import cv2
import numpy as np

from detlab.data.cache import ImageCache
from detlab.data.images import GREY, Image
from detlab.study.train import TrainSettings
from detlab.train.augment.sample import Labels, Sample, still_visible

_QUADRANTS = (True, True), (False, True), (True, False), (False, False)
"""For each of a mosaic's images: whether it lies before the point where they meet, in x and in y."""


class Span(NamedTuple):
    """Where an image lies along one axis of the unzoomed mosaic, whose origin is the sample's centre."""

    start: float
    length: int
    low: float = -inf
    high: float = inf
    """Only the part from `low` to `high` is shown."""

    def place(self, zoom: float, centre: float, side: int) -> tuple[float, int, int]:
        """Where the image's origin lands in the sample, and the range of pixels that it fills."""
        first = round(min(max(self.start, self.low), self.high) * zoom + centre)
        last = round(min(max(self.start + self.length, self.low), self.high) * zoom + centre)
        first, last = (last, first) if zoom < 0 else (first, last)
        return zoom * self.start + centre, min(max(first, 0), side), min(max(last, 0), side)


Tile = tuple[int, Span, Span]
"""An image's index, and its place in x and in y."""


class Mosaic:
    """Paints samples from a split's images.

    Args:
        images: The split, resized to `train.image_size`.
        settings: Gives the chances and ranges.

    Example:
        >>> canvas = np.empty((640, 640, 3), np.uint8)
        >>> sample = Mosaic(images, TrainSettings()).paint(canvas, 0, True, np.random.default_rng(0))
    """

    def __init__(self, images: ImageCache, settings: TrainSettings) -> None:
        self.images, self.settings = images, settings
        split = images.split
        zooms = np.tile((images.sizes / split.sizes)[split.owners], 2)
        boxes = np.hstack([split.boxes[:, :2], split.boxes[:, :2] + split.boxes[:, 2:]]) * zooms
        self._boxes = np.ascontiguousarray(boxes.T)

    def paint(self, canvas: Image, index: int, mixing: bool, random: np.random.Generator) -> Sample:
        """Paint the sample of image `index`. `mixing` is false in the last epochs, which see single images."""
        settings, side = self.settings, len(canvas)
        mosaic = mixing and random.random() < settings.mosaic
        tiles = self._four(index, side, random) if mosaic else self._one(index, side, random)
        flip_x, flip_y = random.random(2).tolist()
        zoom = random.uniform(1 - settings.scale, 1 + settings.scale)
        zoom_x, zoom_y = -zoom if flip_x < settings.flip else zoom, -zoom if flip_y < settings.flip_vertical else zoom
        shifts = random.uniform(-settings.translate, settings.translate, 2).tolist()
        centre_x, centre_y = (side * (0.5 + shift) for shift in shifts)

        places = [(*x.place(zoom_x, centre_x, side), *y.place(zoom_y, centre_y, side)) for _, x, y in tiles]
        labels = self._labels([tile[0] for tile in tiles], places, zoom_x, zoom_y)
        canvas.fill(GREY)
        for (image, _, _), (x, left, right, y, top, bottom) in zip(tiles, places, strict=True):
            if right > left and bottom > top:
                # OpenCV's coordinates count from the first pixel's centre.
                matrix = [[zoom_x, 0, x - left + (zoom_x - 1) / 2], [0, zoom_y, y - top + (zoom_y - 1) / 2]]
                size, part = (right - left, bottom - top), canvas[top:bottom, left:right]
                cv2.warpAffine(self.images[image], np.array(matrix), size, part, borderMode=cv2.BORDER_REPLICATE)
        return Sample(canvas, *labels)

    def _one(self, index: int, side: int, random: np.random.Generator) -> list[Tile]:
        axes = zip(self.images.sizes[index].tolist(), random.random(2).tolist(), strict=True)
        x, y = (Span(-min(length, side) / 2 - _crop_start(length, side, draw), length) for length, draw in axes)
        return [(index, x, y)]

    def _four(self, index: int, side: int, random: np.random.Generator) -> list[Tile]:
        """Four images that meet at a random point of a canvas twice the sample's size."""
        joint = random.uniform(-side / 2, side / 2, 2).tolist()
        indices = [index, *random.integers(len(self.images.split), size=3).tolist()]

        def span(meet: float, before: bool, length: int, draw: float) -> Span:
            start = _crop_start(length, side, draw)
            if before:
                return Span(meet + (start - length), length, -side, meet)
            return Span(meet - start, length, meet, side)

        tiles = []
        for image, quadrant, draws in zip(indices, _QUADRANTS, random.random((4, 2)).tolist(), strict=True):
            x, y = map(span, joint, quadrant, self.images.sizes[image].tolist(), draws)
            tiles.append((image, x, y))
        return tiles

    def _labels(self, images: list[int], places: Sequence[tuple[float, ...]], zoom_x: float, zoom_y: float) -> Labels:
        """The boxes of all the tiles that are still visible, moved into the sample."""
        split = self.images.split
        ranges = [np.arange(split.starts[image], split.starts[image + 1]) for image in images]
        rows = np.concatenate(ranges)
        offset, low, high = np.array(places).reshape(-1, 2, 3).T.repeat([len(each) for each in ranges], 2)
        ends = self._boxes.take(rows, 1).reshape(2, 2, -1) * np.array([[zoom_x], [zoom_y]]) + offset
        whole = np.array([np.minimum(*ends), np.maximum(*ends)])
        cut = np.minimum(np.maximum(whole, low), high).reshape(4, -1)
        keep = still_visible(whole.reshape(4, -1), cut, split.ignored[rows])
        rows = rows[keep]
        return Labels(cut.T[keep], split.labels[rows], split.ignored[rows])


def _crop_start(length: int, side: int, draw: float) -> float:
    """How far into an image a crop starts. Zero without crops, where no image is larger than the sample."""
    return draw * max(length - side, 0)
