"""The geometry of a training sample: mosaic, zoom, shift, flips and mixup.

Each image is warped once, straight into its part of the sample. That reads fewer bytes than copying the four-times
larger mosaic to the device would, so it stays on the host.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from detlab.data.cache import ImageCache
from detlab.data.images import GREY, Image
from detlab.study.train import TrainSettings

Floats = NDArray[np.float64]
SMALLEST_SIDE, SMALLEST_VISIBLE_SHARE, LONGEST_ASPECT = 2, 0.1, 100


class Labels(NamedTuple):
    boxes: Floats
    """(n, 4): x1, y1, x2, y2."""
    classes: NDArray[np.int64]
    ignored: NDArray[np.bool_]

    @classmethod
    def join(cls, parts: list["Labels"]) -> "Labels":
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


class Tile(NamedTuple):
    """One image on the unzoomed canvas, whose origin is the sample's centre."""

    image: int
    corner: Floats
    visible: Floats
    """(2, 2): the top-left and bottom-right of the part of the canvas that it may fill."""


class Composer:
    def __init__(self, images: ImageCache, settings: TrainSettings) -> None:
        self.images, self.settings = images, settings
        split = images.split
        zooms = np.tile((images.sizes / split.sizes)[split.owners], 2)
        self.boxes = np.hstack([split.boxes[:, :2], split.boxes[:, :2] + split.boxes[:, 2:]]) * zooms

    def compose(self, canvas: Image, index: int, mixing: bool, random: np.random.Generator) -> Labels:
        """Paint one sample. `mixing` is false in the last epochs, which see single images."""
        labels = self._paint(canvas, index, mixing, random)
        if mixing and random.random() < self.settings.mixup:
            other = np.empty_like(canvas)
            more = self._paint(other, int(random.integers(len(self.images.split))), mixing, random)
            share = random.beta(32, 32)
            cv2.addWeighted(canvas, share, other, 1 - share, 0, dst=canvas)
            labels = Labels.join([labels, more])
        return labels

    def _paint(self, canvas: Image, index: int, mixing: bool, random: np.random.Generator) -> Labels:
        settings, side = self.settings, len(canvas)
        mosaic = mixing and random.random() < settings.mosaic
        tiles = self._four(index, side, random) if mosaic else [self._one(index, side, random)]
        flips = random.random(2) < (settings.flip, settings.flip_vertical)
        zoom = random.uniform(1 - settings.scale, 1 + settings.scale) * np.where(flips, -1, 1)
        centre = side * (0.5 + random.uniform(-settings.translate, settings.translate, 2))
        canvas.fill(GREY)
        return Labels.join([self._place(canvas, tile, zoom, centre) for tile in tiles])

    def _slide(self, index: int, side: int, random: np.random.Generator) -> Floats:
        """How far into an image a crop starts. Zero without crops, where no image is larger than the sample."""
        return random.random(2) * np.maximum(self.images.sizes[index] - side, 0)

    def _one(self, index: int, side: int, random: np.random.Generator) -> Tile:
        corner = -np.minimum(self.images.sizes[index], side) / 2 - self._slide(index, side, random)
        return Tile(index, corner, np.array([[-np.inf] * 2, [np.inf] * 2]))

    def _four(self, index: int, side: int, random: np.random.Generator) -> list[Tile]:
        """Four images that meet at a random point of a canvas twice the sample's size."""
        joint = random.uniform(-side / 2, side / 2, 2)
        indices = [index, *random.integers(len(self.images.split), size=3).tolist()]
        tiles = []
        for image, before in zip(indices, [(True, True), (False, True), (True, False), (False, False)], strict=True):
            slide = self._slide(image, side, random)
            corner = joint + np.where(before, slide - self.images.sizes[image], -slide)
            tiles.append(Tile(image, corner, np.array([np.where(before, -side, joint), np.where(before, joint, side)])))
        return tiles

    def _place(self, canvas: Image, tile: Tile, zoom: Floats, centre: Floats) -> Labels:
        """Draw a tile, whose point p lands at zoom · p + offset, and give the labels that are still visible."""
        offset = zoom * tile.corner + centre
        extent = np.array([tile.corner, tile.corner + self.images.sizes[tile.image]]).clip(*tile.visible)
        low, high = np.sort(extent * zoom + centre, axis=0).round().clip(0, len(canvas)).astype(int)
        if (high > low).all():
            shift = offset - low + (zoom - 1) / 2  # OpenCV's coordinates count from the first pixel's centre.
            part = canvas[low[1] : high[1], low[0] : high[0]]
            matrix = np.column_stack([np.diag(zoom), shift])
            cv2.warpAffine(self.images[tile.image], matrix, part.shape[1::-1], part, borderMode=cv2.BORDER_REPLICATE)

        split = self.images.split
        rows = split.rows(tile.image)
        whole = np.sort(self.boxes[rows].reshape(-1, 2, 2) * zoom + offset, axis=1)
        cut = whole.clip(low, high)
        sides, ignored = cut[:, 1] - cut[:, 0], split.ignored[rows]
        shortest = sides.min(1)
        learnable = (
            (shortest > SMALLEST_SIDE)
            & (sides.prod(1) > SMALLEST_VISIBLE_SHARE * (whole[:, 1] - whole[:, 0]).prod(1))
            & (sides.max(1) < LONGEST_ASPECT * shortest)
        )
        keep = np.where(ignored, shortest > 0, learnable)
        return Labels(cut[keep].reshape(-1, 4), split.labels[rows][keep], ignored[keep])


def blank_ignored(canvas: Image, labels: Labels) -> None:
    """Grey out ignored regions but not the objects in them, for detectors whose loss cannot leave them out."""
    blank = np.zeros(canvas.shape[:2], bool)
    for ignored in (True, False):
        for left, top, right, bottom in labels.boxes[labels.ignored == ignored].round().astype(int):
            blank[top:bottom, left:right] = ignored
    canvas[blank] = GREY
