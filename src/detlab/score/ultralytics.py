"""The protocol of Ultralytics' validator, which knows no ignored regions or crowds: it sees background there."""

import numpy as np
from numpy.typing import NDArray

from detlab.data.record import Detections, Split
from detlab.score import matching
from detlab.score.matching import Floats

RECALLS = np.linspace(0, 1, 101)
CONFIDENCES = np.linspace(0, 1, 1000)
SMOOTHING = 101
"""How many of the confidences the F1 curve is averaged over before its peak is taken."""


def _single_iou(first: Floats, second: Floats) -> NDArray[np.float32]:
    """From corners in single precision, as the validator has them: that decides an IoU at a threshold."""
    (a1, a2), (b1, b2) = ((b[:, :2].astype("f4"), (b[:, :2] + b[:, 2:]).astype("f4")) for b in (first, second))
    shared = (np.minimum(a2, b2) - np.maximum(a1, b1)).clip(0).prod(1)
    return shared / ((b2 - b1).prod(1) + (a2 - a1).prod(1) - shared + np.float32(1e-7))


def _area(precision: Floats, recall: Floats) -> float:
    curve = matching.envelope(np.concatenate([[1], precision, [0, 0]]))
    return float(np.trapezoid(np.interp(RECALLS, np.concatenate([[0], recall, recall[-1:], [1]]), curve), RECALLS))


def score(truth: Split, found: Detections, class_count: int, format: str, cap: int) -> tuple[dict[str, float], Floats]:
    objects = truth.counts(class_count)
    if not objects.any():
        return dict.fromkeys(["AP", "AP50", "AP75", "precision", "recall"], np.nan), np.full(class_count, np.nan)
    pairs = matching.candidates(found, truth, ~truth.ignored)
    overlaps = _single_iou(found.boxes[pairs.found], truth.boxes[pairs.truth])
    hits = matching.match(pairs, overlaps, len(found.scores), matching.THRESHOLDS.astype("f4"), later_wins=False) >= 0

    areas = np.zeros((class_count, len(matching.THRESHOLDS)))
    precisions, recalls = np.zeros((2, class_count, len(CONFIDENCES)))
    for label, rows in enumerate(matching.ranked_by_class(found, class_count)):
        if objects[label] and len(rows):
            precision, recall = matching.precision_recall(hits[rows], objects[label])
            areas[label] = [_area(*curve) for curve in zip(precision.T, recall.T, strict=True)]
            precisions[label] = np.interp(-CONFIDENCES, -found.scores[rows], precision[:, 0], left=1)
            recalls[label] = np.interp(-CONFIDENCES, -found.scores[rows], recall[:, 0], left=0)

    present = objects > 0
    precisions, recalls = precisions[present], recalls[present]
    f1 = (2 * precisions * recalls / (precisions + recalls + 1e-16)).mean(0)
    best = np.convolve(np.pad(f1, SMOOTHING // 2, "edge"), np.ones(SMOOTHING) / SMOOTHING, "valid").argmax()
    summary = {
        "AP": areas[present].mean(),
        "AP50": areas[present, 0].mean(),
        "AP75": areas[present, 5].mean(),
        "precision": precisions[:, best].mean(),
        "recall": recalls[:, best].mean(),
    }
    return {name: float(value) for name, value in summary.items()}, np.where(present, areas.mean(1), np.nan)
