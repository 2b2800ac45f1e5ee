"""Confidence thresholds, with the precision and recall that they give. Matching is COCO's, at IoU 0.5."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from detlab.data.ignored_regions import in_ignored_region
from detlab.data.record import Detections, Split
from detlab.score import matching
from detlab.score.matching import Flags, Floats, Indices
from detlab.study.evaluate import EvaluateSettings
from detlab.study.operating_point import OperatingGoal

MATCHES = "matches.npz"
SMALLEST_GAP = 2e-5
"""No threshold is put between two confidences that are closer than this: another machine's rounding may swap them."""


class Threshold(BaseModel):
    """A confidence, and the figures in percent of the boxes that score above it."""

    confidence: float
    """A short decimal, to be used as it is. No validation box has this score, so `>` and `>=` give the same boxes."""
    precision: float
    recall: float
    f1: float
    meets_goal: bool = True
    """False if no threshold reaches the precision or recall that was asked for. This one comes closest."""


class OperatingPoint(BaseModel):
    """The thresholds of one model or exported file, chosen on the validation split."""

    goal: str
    """Such as "the best F1"."""
    overall: Threshold | None
    """One threshold for all classes, with every box counted alike; None if nothing is ever found."""
    per_class: dict[str, Threshold | None]
    """None for a class that is never found. Use `overall` for it."""
    iou: float
    """With the three below, the settings of prediction that the figures hold for."""
    max_detections: int
    slice: int | None
    slice_overlap: float


def match_at_half(found: Detections, ground_truth: Split, counted: Flags, any_class: bool = False) -> Indices:
    """For each detection, the `counted` ground truth row that it takes at IoU 0.5, or -1."""
    pairs = matching.candidates(found, ground_truth, counted, any_class)
    overlaps = matching.iou(found, ground_truth, pairs)
    return matching.match(pairs, overlaps, len(found.scores), matching.THRESHOLDS[:1])[:, 0]


def judge(ground_truth: Split, detections: Detections) -> tuple[Detections, Indices]:
    """The detections that count, best first in each image, and the ground truth row that each matches, or -1."""
    found = matching.best_first(detections)
    matches = match_at_half(found, ground_truth, ~ground_truth.ignored)
    judged = (matches >= 0) | ~in_ignored_region(ground_truth, found)
    return matching.take(found, judged), matches[judged]


def choose_threshold(hits: Flags, scores: Floats, objects: int, goal: OperatingGoal, floor: float) -> Threshold | None:
    """The threshold that serves the goal, or None if no detection is right.

    Args:
        hits: Whether each detection is right, in order of falling confidence.
        scores: Their confidences.
        objects: How many there are to find.
        goal: What to aim for.
        floor: The confidence under which detections were not kept.

    Example:
        >>> choose_threshold(np.array([True, False]), np.array([0.8, 0.3]), 1, OperatingGoal(), 0.001).confidence
        0.55
    """
    below = np.append(scores[1:], floor)[: len(scores)]
    true = hits.cumsum()
    ends = np.flatnonzero((scores - below >= SMALLEST_GAP) & (true > 0))
    if not len(ends):
        return None
    precision, recall = 100 * true[ends] / (ends + 1), 100 * true[ends] / objects
    f1 = 200 * true[ends] / (ends + 1 + objects)
    required, wanted = (precision, recall) if goal.min_precision else (recall, precision if goal.min_recall else f1)
    shortfall = ((goal.min_precision or goal.min_recall or 0) - required).clip(0).round(9)
    at = np.lexsort((-f1, -wanted, shortfall))[0]
    return Threshold(
        confidence=_short_decimal(below[ends[at]], scores[ends[at]]),
        precision=precision[at],
        recall=recall[at],
        f1=f1[at],
        meets_goal=not shortfall[at],
    )


def _short_decimal(low: float, high: float) -> float:
    """The number with the fewest digits, and at least two, in the middle half of a gap."""
    middle = float(low + high) / 2
    return next(near for digits in range(2, 9) if abs((near := round(middle, digits)) - middle) <= (high - low) / 4)


class Ranking(NamedTuple):
    """The judged detections of a split, in order of falling confidence."""

    scores: Floats
    labels: Indices
    hits: Flags
    objects: Indices
    """How many there are to find in each class."""

    @classmethod
    def of(cls, ground_truth: Split, predicted: Detections, class_count: int) -> "Ranking":
        found, matches = judge(ground_truth, predicted)
        order = np.argsort(-found.scores, kind="stable")
        return cls(found.scores[order], found.labels[order], matches[order] >= 0, ground_truth.counts(class_count))

    def overall(self, goal: OperatingGoal, floor: float) -> Threshold | None:
        return choose_threshold(self.hits, self.scores, int(self.objects.sum()), goal, floor)

    def per_class(self, goal: OperatingGoal, floor: float) -> list[Threshold | None]:
        order = np.argsort(self.labels, kind="stable")
        by_class = np.split(order, np.searchsorted(self.labels[order], np.arange(1, len(self.objects))))
        return [
            choose_threshold(self.hits[rows], self.scores[rows], count, goal, floor)
            for rows, count in zip(by_class, self.objects, strict=True)
        ]


def store_matches(
    folder: Path, ground_truth: Split, predicted: Detections, classes: list[str], settings: EvaluateSettings
) -> None:
    """Stores what `operating_point` needs, so that another goal needs no second pass over the images.

    `predicted` must be made as `detlab predict` makes boxes, with one class for each, under `settings`.
    """
    ranking = Ranking.of(ground_truth, predicted, len(classes))
    np.savez_compressed(
        folder / MATCHES,
        scores=ranking.scores.astype(np.float32),
        labels=ranking.labels.astype(np.int32),
        hits=ranking.hits,
        objects=ranking.objects,
        classes=np.array(classes),
        settings=np.array(settings.model_dump_json()),
    )


def operating_point(folder: Path, goal: OperatingGoal) -> OperatingPoint | None:
    """The thresholds for a goal, from a folder that `store_matches` wrote to; None if it did not."""
    if not (folder / MATCHES).is_file():
        return None
    with np.load(folder / MATCHES) as stored:
        ranking = Ranking(stored["scores"].astype(float), stored["labels"], stored["hits"], stored["objects"])
        classes, settings = stored["classes"].tolist(), EvaluateSettings.model_validate_json(str(stored["settings"]))
    return OperatingPoint(
        goal=goal.wording,
        overall=ranking.overall(goal, settings.confidence),
        per_class=dict(zip(classes, ranking.per_class(goal, settings.confidence), strict=True)),
        **settings.model_dump(include={"iou", "max_detections", "slice", "slice_overlap"}),
    )
