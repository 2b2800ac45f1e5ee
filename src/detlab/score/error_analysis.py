"""Where a detector goes wrong: curves, thresholds and confusions, with COCO's matching at IoU 0.5."""

import numpy as np
from pydantic import BaseModel

from detlab.data.record import ANY_CLASS, Detections, Split
from detlab.score import matching
from detlab.score.matching import Flags, Indices

DIAGNOSIS = "diagnosis.json"
RECALLS = np.linspace(0, 1, 101)
USUAL_CONFIDENCE = 0.25
"""Stands in for the best threshold of a class that is never found."""
Box = tuple[float, float, float, float]


class Threshold(BaseModel):
    """The confidence with the highest F1, and the figures there in percent."""

    confidence: float
    precision: float
    recall: float
    f1: float


class ClassDiagnosis(BaseModel):
    objects: int
    precision: list[float]
    """The envelope at each of RECALLS, in percent; empty for a class with no objects."""
    best: Threshold | None


class Outcome(BaseModel):
    """What happened on one image at the best thresholds: each box with its class."""

    found: list[tuple[Box, int]]
    false: list[tuple[Box, int]]
    missed: list[tuple[Box, int]]


class Diagnosis(BaseModel):
    classes: list[ClassDiagnosis]
    confusion: list[tuple[int, int, int]]
    """True class, detected class and count, at the best thresholds. One past the last class is the background."""
    examples: list[Outcome]


def _matches(found: Detections, truth: Split, counted: Flags, any_class: bool = False) -> Indices:
    pairs = matching.candidates(found, truth, counted, any_class)
    return matching.match(pairs, matching.iou(found, truth, pairs), len(found.scores), matching.THRESHOLDS[:1])[:, 0]


def _shielded(found: Detections, truth: Split) -> Flags:
    """Whether half of a detection lies in an ignored region, or in a crowd of its class."""
    shielded, starts = np.zeros(len(found.scores), bool), matching.image_starts(found, truth)
    for region in np.flatnonzero(truth.ignored):
        rows = slice(*starts[truth.owners[region] :][:2])
        inside = 2 * matching.intersection(found.boxes[rows], truth.boxes[region]) >= found.boxes[rows, 2:].prod(1)
        shielded[rows] |= inside & ((found.labels[rows] == truth.labels[region]) | (truth.labels[region] == ANY_CLASS))
    return shielded


def _diagnose_class(hits: Flags, confidences: matching.Floats, objects: int) -> ClassDiagnosis:
    if not hits.any():
        return ClassDiagnosis(objects=objects, precision=[0.0] * len(RECALLS) if objects else [], best=None)
    precision, recall = (column[:, 0] for column in matching.precision_recall(hits[:, None], objects))
    curve = np.append(matching.envelope(precision), 0)[np.searchsorted(recall, RECALLS)]
    f1 = 2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + objects)
    # No threshold can part detections of equal confidence.
    ends = np.flatnonzero(np.append(np.diff(confidences) < 0, True))
    at = ends[f1[ends].argmax()]
    best = Threshold(
        confidence=confidences[at], precision=100 * precision[at], recall=100 * recall[at], f1=100 * f1[at]
    )
    return ClassDiagnosis(objects=objects, precision=(100 * curve).round(2).tolist(), best=best)


def _confusion(
    found: Detections, hit: Flags, missed: Flags, truth: Split, background: int
) -> list[tuple[int, int, int]]:
    """Objects go to detections of their own class first, and only those left over to other classes."""
    false = matching.take(found, ~hit)
    mistaken = _matches(false, truth, missed, any_class=True)
    unseen = np.setdiff1d(np.flatnonzero(missed), mistaken)
    true = [found.labels[hit], np.append(truth.labels, background)[mistaken], truth.labels[unseen]]
    detected = [found.labels[hit], false.labels, np.full(len(unseen), background)]
    cells, counts = np.unique([np.concatenate(true), np.concatenate(detected)], axis=1, return_counts=True)
    return list(zip(cells[0].tolist(), cells[1].tolist(), counts.tolist(), strict=True))


def judge(truth: Split, detections: Detections) -> tuple[Detections, Indices]:
    """The detections that count, best first in each image, and the ground truth row that each matches, or -1."""
    found = matching.best_first(detections)
    matches = _matches(found, truth, ~truth.ignored)
    judged = (matches >= 0) | ~_shielded(found, truth)
    return matching.take(found, judged), matches[judged]


def diagnose(truth: Split, detections: Detections, class_count: int, examples: list[int]) -> Diagnosis:
    found, matches = judge(truth, detections)
    objects = np.bincount(truth.labels[~truth.ignored], minlength=class_count)
    classes = [
        _diagnose_class(matches[rows] >= 0, found.scores[rows], int(objects[label]))
        for label, rows in enumerate(matching.ranked_by_class(found, class_count))
    ]

    thresholds = np.array([each.best.confidence if each.best else USUAL_CONFIDENCE for each in classes])
    confident = found.scores >= thresholds[found.labels]
    found, matches = matching.take(found, confident), matches[confident]
    hit, missed = matches >= 0, ~truth.ignored
    missed[matches[hit]] = False

    def listed(source: Detections | Split, rows: Flags) -> list[tuple[Box, int]]:
        return list(zip(source.boxes[rows].round(1).tolist(), source.labels[rows].tolist(), strict=True))

    outcomes = [
        Outcome(
            found=listed(found, hit & (found.images == image)),
            false=listed(found, ~hit & (found.images == image)),
            missed=listed(truth, missed & (truth.owners == image)),
        )
        for image in examples
    ]
    return Diagnosis(classes=classes, confusion=_confusion(found, hit, missed, truth, class_count), examples=outcomes)
