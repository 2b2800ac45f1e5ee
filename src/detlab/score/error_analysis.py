"""Where a detector loses its AP, with COCO's matching at IoU 0.5: by error type, class, object size and image."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from detlab.data.record import Detections, Split
from detlab.score import matching
from detlab.score.matching import Flags, Floats, Indices
from detlab.score.thresholds import choose_threshold, judge, match_at_half
from detlab.study.operating_point import OperatingGoal

RECALLS = np.linspace(0, 1, 101)
USUAL_CONFIDENCE = 0.25
"""Stands in for the best threshold of a class that is never found."""
MOST_IMAGES = 4
MOST_LABEL_ERRORS = 12
SIZE_BINS = 4
Box = tuple[float, float, float, float]
"""Left, top, width and height, in pixels of the original image."""
ErrorType = Literal["classification", "localisation", "both", "duplicates", "background", "misses"]
_TIDE: dict[ErrorType, str] = {
    "classification": "Cls",
    "localisation": "Loc",
    "both": "Both",
    "duplicates": "Dupe",
    "background": "Bkg",
    "misses": "Miss",
}


class ClassAnalysis(BaseModel):
    objects: int
    precision: list[float]
    """The envelope at each of RECALLS, in percent; empty for a class with no objects."""
    confidence: float
    """The threshold with the best F1."""


class SizeBin(BaseModel):
    """Objects by the square root of their box's area, in pixels of the original image."""

    low: int
    high: int | None
    objects: int
    AP50: float

    @property
    def label(self) -> str:
        if self.high is None:
            return f"over {self.low} px" if self.low else "any size"
        return f"{self.low} to {self.high} px" if self.low else f"under {self.high} px"


class LabelError(BaseModel):
    """A confident detection that the ground truth contradicts."""

    image: int
    file: str
    box: Box
    confidence: float
    detected: str
    labelled: str | None
    """The class of the object there; None where nothing is labelled."""


class ErrorAnalysis(BaseModel):
    AP50: float
    lost: dict[ErrorType, float]
    """TIDE's errors: the points of AP50 that fixing each type alone would gain."""
    classes: list[ClassAnalysis]
    sizes: list[SizeBin]
    confusion: list[tuple[int, int, int]]
    """True class, detected class and count, at the best thresholds. One past the last class is the background."""
    worst_images: list[int]
    """Those with the most false and missed boxes at the best thresholds, worst first."""
    label_errors: list[LabelError]


class Outcome(NamedTuple):
    """What became of the detections above some thresholds."""

    found: Detections
    right: Flags
    """For each of `found`."""
    missed: Flags
    """For each row of the ground truth."""


def analyse(ground_truth: Split, detections: Detections, classes: list[str], cap: int = 500) -> ErrorAnalysis:
    """Analyse one model's errors on a split.

    Args:
        ground_truth: The split.
        detections: The model's boxes on it, down to a low confidence.
        classes: The names of the labels.
        cap: How many detections of one class count in an image, for the error types.

    Example:
        >>> analyse(dataset.splits["val"], detections, dataset.classes).lost["misses"]  # doctest: +SKIP
    """
    found, matches = judge(ground_truth, detections)
    objects = ground_truth.counts(len(classes))
    ranked = matching.ranked_by_class(found, len(classes))
    curves = [_curve(matches[rows] >= 0, count) for rows, count in zip(ranked, objects, strict=True)]
    best = [
        choose_threshold(matches[rows] >= 0, found.scores[rows], count, OperatingGoal(), 0)
        for rows, count in zip(ranked, objects, strict=True)
    ]
    thresholds = np.array([each.confidence if each else USUAL_CONFIDENCE for each in best])
    outcome = _outcome(ground_truth, found, matches, thresholds)
    false = matching.take(outcome.found, ~outcome.right)
    mistaken = match_at_half(false, ground_truth, outcome.missed, any_class=True)
    errors = np.bincount(np.append(false.images, ground_truth.owners[outcome.missed]), minlength=len(ground_truth))
    return ErrorAnalysis(
        AP50=_mean_ap(curves),
        lost=_error_types(ground_truth, detections, len(classes), cap),
        classes=[
            ClassAnalysis(objects=count, precision=curve.round(2).tolist(), confidence=threshold)
            for count, curve, threshold in zip(objects.tolist(), curves, thresholds, strict=True)
        ],
        sizes=_by_size(ground_truth, found, matches, ranked),
        confusion=_confusion(ground_truth, outcome, mistaken, len(classes)),
        worst_images=[image for image in np.argsort(-errors, kind="stable")[:MOST_IMAGES].tolist() if errors[image]],
        label_errors=_label_errors(ground_truth, outcome, mistaken, classes),
    )


def outcome_at(ground_truth: Split, detections: Detections, thresholds: Floats) -> Outcome:
    """Right, false and missed boxes, given a confidence threshold for each class."""
    return _outcome(ground_truth, *judge(ground_truth, detections), thresholds)


def _outcome(ground_truth: Split, found: Detections, matches: Indices, thresholds: Floats) -> Outcome:
    confident = found.scores > thresholds[found.labels]
    matches, missed = matches[confident], ~ground_truth.ignored
    missed[matches[matches >= 0]] = False
    return Outcome(matching.take(found, confident), matches >= 0, missed)


def _curve(hits: Flags, objects: int) -> Floats:
    if not objects:
        return np.empty(0)
    precision, recall = (column[:, 0] for column in matching.precision_recall(hits[:, None], objects))
    return 100 * np.append(matching.envelope(precision), 0)[np.searchsorted(recall, RECALLS)]


def _mean_ap(curves: list[Floats]) -> float:
    return float(np.mean([float(curve.mean()) for curve in curves if len(curve)] or [0]))


def _error_types(ground_truth: Split, found: Detections, class_count: int, cap: int) -> dict[ErrorType, float]:
    from detlab.score import coco

    evaluator = coco.evaluator(ground_truth, matching.best_first(found), class_count, [cap])
    evaluator.params.iou_thrs = [0.5]
    evaluator.evaluate()
    gains = evaluator.tide_errors()["delta_ap"]
    return {name: 100 * max(float(np.nan_to_num(gains[key])), 0) for name, key in _TIDE.items()}


def _by_size(ground_truth: Split, found: Detections, matches: Indices, ranked: list[Indices]) -> list[SizeBin]:
    """In bins with about as many objects each. As in COCO, a right detection has its object's size."""
    counted = ~ground_truth.ignored
    if not counted.any():
        return []
    sides, own = (np.sqrt(boxes[:, 2:].prod(1).clip(0)) for boxes in (ground_truth.boxes, found.boxes))
    edges = np.unique(np.quantile(sides[counted], np.arange(1, SIZE_BINS) / SIZE_BINS).round())
    edges = edges[(edges > sides[counted].min()) & (edges <= sides[counted].max())].astype(int).tolist()
    true_bins, bins = np.digitize(sides, edges), np.digitize(np.where(matches >= 0, sides[matches], own), edges)
    sizes = []
    for place, (low, high) in enumerate(zip([0, *edges], [*edges, None], strict=True)):
        objects = np.bincount(ground_truth.labels[counted & (true_bins == place)], minlength=len(ranked))
        counts = zip(ranked, objects.tolist(), strict=True)
        curves = [_curve(matches[rows[bins[rows] == place]] >= 0, count) for rows, count in counts]
        if objects.any():
            sizes.append(SizeBin(low=low, high=high, objects=int(objects.sum()), AP50=_mean_ap(curves)))
    return sizes


def _confusion(ground_truth: Split, outcome: Outcome, mistaken: Indices, background: int) -> list[tuple[int, int, int]]:
    """Objects go to detections of their own class first, and only those left over to other classes."""
    labels, right = outcome.found.labels, outcome.right
    unseen = np.setdiff1d(np.flatnonzero(outcome.missed), mistaken)
    true = [labels[right], np.append(ground_truth.labels, background)[mistaken], ground_truth.labels[unseen]]
    detected = [labels[right], labels[~right], np.full(len(unseen), background)]
    cells, counts = np.unique([np.concatenate(true), np.concatenate(detected)], axis=1, return_counts=True)
    return list(zip(cells[0].tolist(), cells[1].tolist(), counts.tolist(), strict=True))


def _label_errors(ground_truth: Split, outcome: Outcome, mistaken: Indices, classes: list[str]) -> list[LabelError]:
    """False boxes that the model is surer of than of half its right boxes of that class.

    Each lies on a missed object of another class, or overlaps nothing that is labelled.
    """
    found, false = outcome.found, matching.take(outcome.found, ~outcome.right)
    typical = np.full(len(classes), np.inf)
    for label in np.unique(found.labels[outcome.right]):
        typical[label] = np.median(found.scores[outcome.right & (found.labels == label)])
    suspects, errors = np.flatnonzero(false.scores >= typical[false.labels]), []
    for row in suspects[np.argsort(-false.scores[suspects], kind="stable")]:
        image = int(false.images[row])
        nearby = np.arange(ground_truth.starts[image], ground_truth.starts[image + 1])
        overlaps = matching.iou(false, ground_truth, matching.Pairs(np.full(len(nearby), row), nearby))
        if mistaken[row] >= 0 or overlaps.max(initial=0) < 0.1:
            errors.append(
                LabelError(
                    image=image,
                    file=ground_truth.files[image],
                    box=false.boxes[row].round(1).tolist(),
                    confidence=false.scores[row],
                    detected=classes[false.labels[row]],
                    labelled=classes[ground_truth.labels[mistaken[row]]] if mistaken[row] >= 0 else None,
                )
            )
        if len(errors) == MOST_LABEL_ERRORS:
            break
    return errors
