"""A change to what a training computes must raise that part's version in `detlab.train.versions`.

After raising it, `PIN_CURVES=1 pytest tests/train/test_pinned_curves.py` records the new curves. That records nothing
for a case whose versions are still those of its pinned curve.
"""

import os
from pathlib import Path

import pytest
import torch

from detlab.files import read_json, write_json
from detlab.models.build import build
from detlab.study.built_in_parts import BOX_LOSSES, DISTILL_METHODS
from detlab.study.schema import Job, Run, Student
from detlab.train.augment.built_in import AUGMENTATIONS
from detlab.train.trainer import Trainer
from detlab.train.versions import disagreeing, outdated, part_versions

PINNED = Path(__file__).with_name("pinned_curves.json")
FAMILIES = ("yolo11n", "yolov8n", "yolov10n", "yolo26n", "yolo-ds-n", "yolo-dos", "drone-n", "detlab-n", "retinanet")
CASES = {
    **{optimizer: {"train": {"optimizer": optimizer}} for optimizer in ("sgd", "adamw", "muon")},
    **{loss: {"loss": loss} for loss in BOX_LOSSES if loss != "ciou"},
    **{f"{method}-by-default": {"teacher": "same", "distill": {"method": method}} for method in DISTILL_METHODS},
    **{method: {"teacher": "same", "distill": {"method": method, "normalize": False}} for method in ("mgd", "feature")},
    **{step: {"train": {"augmentations": {step: True}}} for step in AUGMENTATIONS},
    **{model: {"model": model} for model in FAMILIES},
}


@pytest.mark.parametrize("case", CASES)
def test_the_curve_is_the_one_pinned_for_these_versions(case, scenes, tiny, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    # A deep network at this size multiplies rounding errors at each step, so it takes only its first.
    settings, steps = {"model": tiny} | CASES[case], 1 if case in FAMILIES else 6
    recipe = {"epochs": 2, "image_size": 96, "batch": 4, "nominal_batch": 4, "warmup_epochs": 1, "close_mosaic": 1}
    run = (Student if "teacher" in settings else Run)(**settings | {"train": recipe | settings.get("train", {})})
    torch.manual_seed(0)
    detector = build(run.architecture, 10)
    teacher = build(run.architecture, 10) if "teacher" in settings else None
    trainer, curve = Trainer(Job(case, 0, run), detector, teacher, *scenes), []
    for step in range(steps):
        if step % trainer.loader.steps == 0:
            batches = trainer.loader.epoch(step // trainer.loader.steps)
        curve += [float(term) for term in trainer.run_step(step, batches).values()]
    torch.use_deterministic_algorithms(False)
    curve.append(float(sum(value.abs().sum() for value in trainer.model.parameters())))

    versions = {part.replace(tiny, "tiny"): version for part, version in part_versions(run).items()}
    pinned = read_json(PINNED)
    if os.environ.get("PIN_CURVES") and pinned.get(case, {}).get("versions") != versions:
        pinned[case] = {"versions": versions, "curve": [float(f"{value:.6g}") for value in curve]}
        write_json(PINNED, pinned)
    assert pinned[case]["versions"] == versions
    assert curve == pytest.approx(pinned[case]["curve"], rel=2e-3, abs=1e-5)


def test_models_from_either_side_of_a_raised_version_are_told_apart():
    now = part_versions(Run(model="yolo11n", train={"optimizer": "muon"}))
    released = dict.fromkeys(now, 1)
    assert (outdated(now), outdated(released)) == ([], ["optimizer/muon"])
    assert disagreeing([released, now]) == ["optimizer/muon"]
    assert disagreeing([released, part_versions(Run(model="yolov8n"))]) == []
