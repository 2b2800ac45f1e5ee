"""The facts about a dataset that a study is fitted to."""

import math
from dataclasses import dataclass

import numpy as np

from detlab.data.record import Dataset


def whole_strides(pixels: float) -> int:
    return max(64, math.ceil(pixels / 32) * 32)


@dataclass(frozen=True)
class Survey:
    """Of the training split. An object's size is a share of its image's longer side."""

    images: int
    long_side: int
    """The median, in pixels."""
    shape: tuple[float, float]
    """The width and the height that hold 95% of the images, as shares of their longer side."""
    median_object: float
    """The square root of its area."""
    large_object: float
    """The side that 99% of the objects stay within."""
    counts: dict[str, int]

    @classmethod
    def of(cls, dataset: Dataset) -> "Survey":
        split = dataset.splits["train"]
        long_sides, real = split.sizes.max(1), ~split.ignored
        sides = split.boxes[real, 2:] / long_sides[split.owners[real], None]
        width, height = np.quantile(split.sizes / long_sides[:, None], 0.95, axis=0).tolist()
        counts = split.counts(len(dataset.classes)).tolist()
        return cls(
            images=len(split),
            long_side=int(np.median(long_sides)),
            shape=(width, height),
            median_object=float(np.median(np.sqrt(sides.prod(1)))),
            large_object=float(np.quantile(sides.max(1), 0.99)),
            counts=dict(zip(dataset.classes, counts, strict=True)),
        )

    def frame(self, size: int) -> tuple[int, int]:
        """The smallest input that holds the images at this size."""
        return whole_strides(self.shape[0] * size), whole_strides(self.shape[1] * size)
