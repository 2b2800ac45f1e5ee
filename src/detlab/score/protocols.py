"""Scores detections under a named protocol.

A protocol takes detections that are best first in each image, and gives its summary and each class's AP as shares of
one, with NaN where there is nothing to find.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detlab.data.record import Detections, Split
from detlab.score import coco, ultralytics, visdrone
from detlab.score.matching import Floats, best_first
from detlab.score.result import CapEffect, Scores
from detlab.study.evaluate import Protocol

NOTICEABLE = 0.1
"""The least loss of AP, in points, for which a cap is named."""


class Rules(NamedTuple):
    score: Callable[[Split, Detections, int, str, int], tuple[dict[str, float], Floats]]
    """From the ground truth, the detections, the number of classes, the dataset's format and the cap."""
    cap: Callable[[str], int] | None = None
    """From the dataset's format: how many of an image's detections count."""
    caps_each_class: bool = False


PROTOCOLS: dict[Protocol, Rules] = {
    "coco": Rules(coco.score, coco.cap, caps_each_class=True),
    "visdrone": Rules(visdrone.score, visdrone.cap),
    "ultralytics": Rules(ultralytics.score),
}


def score(truth: Split, detections: Detections, classes: list[str], protocol: Protocol, format: str) -> Scores:
    """Score detections whose labels are indices into `classes`. `format` is the one that the dataset was read from.

    >>> score(dataset.splits["val"], detections, dataset.classes, "coco", dataset.format).summary["AP50"]
    """
    rules, found = PROTOCOLS[protocol], best_first(detections)
    cap = rules.cap(format) if rules.cap else len(found.scores)
    summary, per_class = rules.score(truth, found, len(classes), format, cap)
    uses = Counter(classes)
    names = [name if uses[name] == 1 else f"{name} ({label})" for label, name in enumerate(classes)]
    scores = Scores(
        summary={name: _percent(share) for name, share in summary.items()},
        per_class=dict(zip(names, map(_percent, per_class), strict=True)),
    )
    if images := _crowded_images(truth, found, len(classes) if rules.caps_each_class else 1, cap):
        most = int(np.bincount(found.images).max())
        without = rules.score(truth, found, len(classes), format, most)[0]["AP"]
        if 100 * (without - summary["AP"]) >= NOTICEABLE:
            scores.caps.append(CapEffect(setting="protocol", limit=cap, images=images, AP_without=100 * without))
    return scores


def _percent(share: float) -> float | None:
    return None if math.isnan(share) else 100 * float(share)


def _crowded_images(truth: Split, found: Detections, groups: int, cap: int) -> int:
    """How many images lose detections to the cap, and have objects enough to fill half of it.

    Nearly every image loses its weakest detections to COCO's cap, so that alone does not justify scoring twice.
    """
    counted = ~truth.ignored
    detected, counts = np.unique(found.images * groups + found.labels % groups, return_counts=True)
    present, objects = np.unique(truth.owners[counted] * groups + truth.labels[counted] % groups, return_counts=True)
    return len(np.unique(np.intersect1d(detected[counts > cap], present[2 * objects > cap]) // groups))
