"""The runs of a custom study. Their starting weights are fetched now, so that the study then runs offline."""

import json
import sys
from dataclasses import dataclass, field
from typing import Any

import requests

from detlab.errors import InputError
from detlab.models import published
from detlab.study.machine import cache_folder
from detlab.study.schema import Run

OURS, BASELINE = "detlab-n", "yolo11n"
FINE_TUNING = {"freeze": 3, "backbone_lr": 0.04}
"""For a pretrained backbone. Its first three parts reach stride 4."""


@dataclass
class Runs:
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def add(self, name: str, reason: str, **settings: Any) -> None:
        self.settings[name], self.reasons[name] = settings, reason

    def leave_out(self, sentence: str) -> None:
        self.left_out.append(sentence)
        print(sentence, file=sys.stderr)


def _has_backbone() -> bool:
    from detlab.models.build import build
    from detlab.models.starting_weights import load_starting_weights

    run = Run(model=OURS)
    try:
        load_starting_weights(build(run.architecture, 1), run, [], None)
    except InputError:
        return False
    return True


def _has_published() -> bool:
    file = published.PUBLISHED[BASELINE]
    try:
        if not (cache_folder() / "weights" / file).exists():
            requests.head(f"{published.RELEASE}/{file}", timeout=5)  # The download would retry for half a minute.
        published.locate(BASELINE, cache_folder())
    except (InputError, requests.RequestException):
        return False
    return True


def choose_runs(start: str) -> Runs:
    runs = Runs()
    if start != "scratch":
        if _has_backbone():
            runs.add(
                OURS,
                "pretrained on ImageNet: its first layers stay as they are, and the rest of its backbone learns slowly",
                model=OURS,
                train=FINE_TUNING,
            )
        else:
            runs.leave_out(
                f"{OURS} is left out, since its backbone could not be downloaded. With a network, add the run "
                f"`{OURS}: {{model: {OURS}, train: {json.dumps(FINE_TUNING)}}}`."
            )
    if start == "published":
        name, recipe = f"{BASELINE}-coco", {"optimizer": "adamw", "lr": 0.001}
        if _has_published():
            reason = "the strongest simple baseline: COCO weights, at the rate that Ultralytics advises for them"
            runs.add(name, reason, model=BASELINE, weights=BASELINE, train=recipe)
        else:
            runs.leave_out(
                f"YOLO11n with COCO weights is left out, since they could not be downloaded. Put {BASELINE}.pt into "
                f"the lab, and add the run `{name}: {{model: {BASELINE}, weights: {BASELINE}.pt, "
                "train: {optimizer: adamw, lr: 0.001}}`."
            )
    if not runs.settings:
        runs.add(BASELINE, "from scratch", model=BASELINE)
    return runs
