"""Pairs detections with ground-truth boxes, listing only the pairs that can overlap enough."""

from dataclasses import fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detlab.data.ignored_regions import intersection
from detlab.data.record import Detections, Split

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]

THRESHOLDS = np.arange(50, 100, 5) / 100


class Pairs(NamedTuple):
    found: Indices
    truth: Indices


def take(detections: Detections, rows: Indices | Flags) -> Detections:
    return Detections(*(getattr(detections, column.name)[rows] for column in fields(Detections)))


def best_first(detections: Detections) -> Detections:
    """In image order, then by falling confidence; equal confidences keep their order."""
    return take(detections, np.lexsort((-detections.scores, detections.images)))


def image_starts(detections: Detections, truth: Split) -> Indices:
    """Where each image's rows begin, in detections that are in image order."""
    return np.searchsorted(detections.images, np.arange(len(truth) + 1))


def ranked_by_class(detections: Detections, class_count: int) -> list[Indices]:
    """Each class's rows by falling confidence."""
    order = np.lexsort((-detections.scores, detections.labels))
    return np.split(order, np.searchsorted(detections.labels[order], np.arange(1, class_count)))


def candidates(found: Detections, truth: Split, counted: Flags, any_class: bool = False) -> Pairs:
    """Every pair in one image, and of one class, whose IoU can be a half or more.

    Such a detection covers half of the ground-truth box, and so its centre: a binary search finds them.
    """
    rows = np.flatnonzero(counted)
    stride = 0 if any_class else len(truth)
    # NumPy orders complex numbers by their real part, then their imaginary part.
    centres = truth.labels[rows] * stride + truth.owners[rows] + 1j * (truth.boxes[rows, 0] + truth.boxes[rows, 2] / 2)
    order = np.argsort(centres)
    groups = found.labels * stride + found.images
    left, width = found.boxes[:, 0], found.boxes[:, 2]
    rounding = 0.01
    first = np.searchsorted(centres[order], groups + 1j * (left - rounding))
    counts = np.searchsorted(centres[order], groups + 1j * (left + width + rounding)) - first
    places = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return Pairs(np.repeat(np.arange(len(counts)), counts), rows[order][places])


def iou(found: Detections, truth: Split, pairs: Pairs) -> Floats:
    first, second = found.boxes[pairs.found], truth.boxes[pairs.truth]
    shared = intersection(first, second)
    union = first[:, 2] * first[:, 3] + second[:, 2] * second[:, 3] - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def match(
    pairs: Pairs,
    overlaps: NDArray[np.floating],
    count: int,
    thresholds: NDArray[np.floating] = THRESHOLDS,
    later_wins: bool = True,
) -> Indices:
    """(detections, thresholds): the ground-truth row that each of `count` detections takes, or -1.

    In row order, each detection takes the free box that it overlaps most, at or above the threshold.
    """
    reached = np.searchsorted(thresholds, overlaps, side="right")
    order = np.flatnonzero(reached)
    ties = -pairs.truth[order] if later_wins else pairs.truth[order]
    order = order[np.lexsort((ties, -overlaps[order], pairs.found[order]))]
    found, truth = pairs.found[order], pairs.truth[order]
    # One bit stands for each threshold, so that one pass settles them all.
    busy, taken, won = [0] * count, [0] * (truth.max(initial=0) + 1), []
    for detection, box, bits in zip(found.tolist(), truth.tolist(), (2 ** reached[order] - 1).tolist(), strict=True):
        free = bits & ~(busy[detection] | taken[box])
        busy[detection] |= free
        taken[box] |= free
        won.append(free)
    pair, level = np.nonzero(np.array(won, np.int64)[:, None] >> np.arange(len(thresholds)) & 1)
    matches = np.full((count, len(thresholds)), -1)
    matches[found[pair], level] = truth[pair]
    return matches


def precision_recall(hits: Flags, objects: int) -> tuple[Floats, Floats]:
    """After each detection, from (detections, thresholds) hits in order of falling confidence."""
    true = hits.cumsum(0)
    return true / np.arange(1, len(hits) + 1)[:, None], true / objects


def envelope(precision: Floats) -> Floats:
    """The best precision at each recall or any higher one."""
    return np.maximum.accumulate(precision[::-1])[::-1]
