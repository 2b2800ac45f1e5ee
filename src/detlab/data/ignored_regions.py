"""Which detections are neither right nor wrong, because they lie where the ground truth says not to look."""

import numpy as np
from numpy.typing import NDArray

from detlab.data.record import ANY_CLASS, NO_CLASS, Detections, Split


def intersection(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """The area shared by boxes given as left, top, width, height."""
    far = np.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:])
    sides = (far - np.maximum(first[..., :2], second[..., :2])).clip(0)
    return sides[..., 0] * sides[..., 1]


def in_ignored_region(truth: Split, found: Detections) -> NDArray[np.bool_]:
    """For each detection, whether at least half of it lies in one ignored region, or in one crowd of its class.

    This is COCO's rule at IoU 0.5. The detections may come in any order.
    """
    inside = np.zeros(len(found.scores), bool)
    order = np.argsort(found.images, kind="stable")
    starts = np.searchsorted(found.images[order], np.arange(len(truth) + 1))
    for region in np.flatnonzero(truth.ignored & (truth.labels != NO_CLASS)):
        image, label = truth.owners[region], truth.labels[region]
        rows = order[starts[image] : starts[image + 1]]
        boxes = found.boxes[rows]
        covered = 2 * intersection(boxes, truth.boxes[region]) >= boxes[:, 2] * boxes[:, 3]
        inside[rows] |= covered & ((found.labels[rows] == label) | (label == ANY_CLASS))
    return inside
