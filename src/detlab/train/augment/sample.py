"""A training sample, as augmentation steps pass it on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detlab.data.images import GREY, Image

Floats = NDArray[np.float64]
SMALLEST_SIDE, SMALLEST_VISIBLE_SHARE, LONGEST_ASPECT = 2, 0.1, 100


class Labels(NamedTuple):
    """The last three fields of a `Sample`."""

    boxes: Floats
    classes: NDArray[np.int64]
    ignored: NDArray[np.bool_]

    @classmethod
    def join(cls, parts: Sequence["Labels"]) -> "Labels":
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


class Sample(NamedTuple):
    """One square training image and its ground truth.

    Example:
        >>> widths = sample.boxes[:, 2] - sample.boxes[:, 0]
        >>> sample = sample.select(widths > 4)._replace(image=255 - sample.image)
    """

    image: Image
    """(side, side, 3) bytes, RGB."""
    boxes: Floats
    """(n, 4): x1, y1, x2, y2 in pixels."""
    classes: NDArray[np.int64]
    """(n,): an index into the dataset's classes."""
    ignored: NDArray[np.bool_]
    """(n,): true for an ignored region or a crowd, which is neither an object nor background."""

    @property
    def labels(self) -> Labels:
        return Labels(self.boxes, self.classes, self.ignored)

    def select(self, rows: NDArray[np.bool_] | NDArray[np.int64]) -> "Sample":
        """The same image with only these boxes, given as a mask or as indices."""
        return Sample(self.image, self.boxes[rows], self.classes[rows], self.ignored[rows])


def still_visible(whole: Floats, cut: Floats, ignored: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which boxes are worth keeping after they were cut at an edge. Both are (4, n): x1, y1, x2, y2."""
    width, height = cut[2:] - cut[:2]
    whole_width, whole_height = whole[2:] - whole[:2]
    shortest = np.minimum(width, height)
    learnable = (
        (shortest > SMALLEST_SIDE)
        & (width * height > SMALLEST_VISIBLE_SHARE * (whole_width * whole_height))
        & (np.maximum(width, height) < LONGEST_ASPECT * shortest)
    )
    return np.where(ignored, shortest > 0, learnable)


def blank_ignored(sample: Sample) -> None:
    """Grey out ignored regions but not the objects in them, for detectors whose loss cannot leave them out."""
    blank = np.zeros(sample.image.shape[:2], bool)
    for ignored in (True, False):
        for left, top, right, bottom in sample.boxes[sample.ignored == ignored].round().astype(int):
            blank[top:bottom, left:right] = ignored
    sample.image[blank] = GREY
