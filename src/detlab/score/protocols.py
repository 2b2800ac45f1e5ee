"""Scores detections under a named protocol.

A protocol takes detections that are best first in each image, and gives its summary and each class's AP as shares of
one, with NaN where there is nothing to find.
"""

import math
from collections import Counter
from collections.abc import Callable

from detlab.data.record import Detections, Split
from detlab.score import coco, ultralytics, visdrone
from detlab.score.matching import Floats, best_first
from detlab.score.result import Scores
from detlab.study.evaluate import Protocol

Scorer = Callable[[Split, Detections, int, str], tuple[dict[str, float], Floats]]
PROTOCOLS: dict[Protocol, Scorer] = {"coco": coco.score, "visdrone": visdrone.score, "ultralytics": ultralytics.score}


def default_protocol(format: str) -> Protocol:
    return "visdrone" if format == "visdrone" else "coco"


def _percent(share: float) -> float | None:
    return None if math.isnan(share) else 100 * float(share)


def score(truth: Split, detections: Detections, classes: list[str], protocol: Protocol, format: str) -> Scores:
    summary, per_class = PROTOCOLS[protocol](truth, best_first(detections), len(classes), format)
    uses = Counter(classes)
    names = [name if uses[name] == 1 else f"{name} ({label})" for label, name in enumerate(classes)]
    return Scores(
        summary={name: _percent(share) for name, share in summary.items()},
        per_class=dict(zip(names, map(_percent, per_class), strict=True)),
    )
