"""The generated images and the small model that the checks share."""

from functools import cache
from pathlib import Path
from typing import Any

import torch

from detlab.data.record import Dataset
from detlab.data.sources.demo import generate
from detlab.files import replacing, write_json
from detlab.models.build import build
from detlab.selftest.stock import read_hashed
from detlab.study.data import DemoSettings
from detlab.study.schema import Job, Run, Student
from detlab.train.precise_bn import precise_bn
from detlab.train.trainer import Trainer

SIZE = 128
SMALL = "small.yaml"
"""A model with YOLO's usual layers, which learns the scenes in seconds and is quick to build as an engine."""
_SMALL_SPEC = {
    "backbone": [
        [-1, 1, "Conv", [16, 3, 2]],
        [-1, 1, "Conv", [16, 3, 2]],
        [-1, 1, "Conv", [32, 3, 2]],
        [-1, 1, "C2f", [32, True]],
        [-1, 1, "Conv", [32, 3, 2]],
        [-1, 1, "SPPF", [32, 5]],
    ],
    "head": [
        [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
        [[-1, 3], 1, "Concat", [1]],
        [-1, 1, "Conv", [32, 1, 1]],
        [[8, 5], 1, "Detect", ["nc"]],
    ],
}
_RECIPE = {"epochs": 100, "image_size": SIZE, "batch": 2, "nominal_batch": 2, "lr": 0.001, "warmup_epochs": 0}


@cache
def scenes(scratch: Path, train: int = 8, val: int = 1, size: int = SIZE) -> tuple[Dataset, Path]:
    """A dataset of the demo's scenes, and its folder."""
    folder = scratch / f"scenes-{train}-{val}-{size}"
    if not folder.exists():
        write_json(scratch / SMALL, _SMALL_SPEC)
        with replacing(folder) as draft:
            generate(draft, DemoSettings(train=train, val=val, size=size))
    return read_hashed(folder), folder


def make_trainer(
    scratch: Path, model: str = SMALL, mode: str = "plain", data: tuple[Dataset, Path] | None = None, **recipe: Any
) -> Trainer:
    """A training from the same starting weights each time. `mode` is `plain`, `distilled` or `muon`."""
    dataset, folder = data or scenes(scratch)
    train = _RECIPE | {"optimizer": "muon" if mode == "muon" else "sgd"} | recipe
    kind, more = (Student, {"teacher": "teacher"}) if mode == "distilled" else (Run, {})
    run = kind.model_validate({"model": model, "train": train, **more})
    torch.manual_seed(0)
    detector = build(run.architecture, len(dataset.classes), scratch)
    teacher = build(run.architecture, len(dataset.classes), scratch) if more else None
    if teacher:  # With BatchNorm's initial statistics, its maps would be almost zero, or too large for FP16.
        precise_bn(teacher.eval(), [torch.rand(2, 3, SIZE, SIZE)])
    return Trainer(Job("selftest", 0, run), detector, teacher, dataset, folder, root=scratch)
