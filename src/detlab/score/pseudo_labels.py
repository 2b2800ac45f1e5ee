"""Turns a teacher's detections on unlabelled images into labels (pseudo-labelling)."""

from dataclasses import replace

import numpy as np

from detlab.data.record import ANY_CLASS, Detections, Split
from detlab.score import matching
from detlab.score.matching import Floats
from detlab.score.thresholds import Ranking
from detlab.study.operating_point import OperatingGoal

UNSURE_SHARE = 0.5
"""A box that scores between this share of its class's threshold and the threshold is neither object nor background."""
SAME_OBJECT = 0.5
"""Of two boxes with this IoU, only the more confident becomes a label."""
_FEWEST_OBJECTS = 10


def class_thresholds(labelled: Split, predicted: Detections, class_count: int) -> Floats | None:
    """Each class's confidence with the best F1 on labelled images; None if the teacher finds nothing there.

    A class with too few objects gets the threshold of all classes together.
    """
    ranking, goal = Ranking.of(labelled, predicted, class_count), OperatingGoal()
    if (overall := ranking.overall(goal, 0)) is None:
        return None
    classes = zip(ranking.per_class(goal, 0), ranking.objects, strict=True)
    return np.array([(own if own and count >= _FEWEST_OBJECTS else overall).confidence for own, count in classes])


def pseudo_labels(images: Split, predicted: Detections, thresholds: Floats) -> Split:
    """`images` with the confident boxes as objects, and the doubtful ones as ignored regions."""
    found = matching.best_first(
        matching.take(predicted, predicted.scores >= UNSURE_SHARE * thresholds[predicted.labels])
    )
    found = matching.take(found, found.boxes[:, 2:].min(1) >= 1)
    sure = found.scores >= thresholds[found.labels]
    return replace(
        images,
        starts=matching.image_starts(found, images),
        boxes=found.boxes.round(1),
        labels=np.where(sure, found.labels, ANY_CLASS),
        ignored=~sure,
        areas=found.boxes[:, 2:].round(1).prod(1),
    )
