import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks import simulation
from detlab.data.record import Dataset, Detections
from detlab.files import path_digest
from detlab.models import stored
from detlab.models.build import build
from detlab.models.model_card import ModelCard, Origin
from detlab.models.yolo_ds import GatedCsp
from detlab.report.results import Results
from detlab.score.result import RunResult
from detlab.stages import evaluate, evaluate_model, identity, report
from detlab.study.lab import Lab
from detlab.study.model import ModelSettings

SMALL = ("teachers={}", "students={}", "tables={}", "runs={_gated: {model: yolo11n, dsg: true}}", "data.demo.val=4")


def store(lab, study, job):
    dataset = Dataset.load(lab.record)
    origin = Origin(run=job.name, seed=job.seed, key=identity.key(lab, study, job), data="", code="", settings={})
    names = {"classes": dataset.classes, "class_ids": dataset.class_ids}
    card = ModelCard(architecture=job.run.architecture, image_size=64, origin=origin, **names)
    lab.model(job).mkdir(parents=True, exist_ok=True)
    stored.save(lab.model(job), build(job.run.architecture, 10), card)


@pytest.fixture
def lab(tmp_path, study_with):
    """With a test split of two images, and two stored models."""
    lab = Lab(tmp_path)
    study = study_with(lab, *SMALL, "seeds=[0,1]")
    simulation.curate(lab, study)
    dataset = Dataset.load(lab.record)
    replace(dataset, splits=dataset.splits | {"test": dataset.splits["train"].select([0, 1])}).save(lab.record)
    for job in study.jobs:
        store(lab, study, job)
    return lab


@pytest.fixture
def detected(monkeypatch):
    """Notes each pass over a split, as the model's label and the number of images."""
    passes, detect = [], evaluate_model.evaluate

    opened, open_stored = [], evaluate_model.open_stored

    def noting(*arguments, **options):
        evaluation = detect(*arguments, **options)
        passes.append((opened[-1], len(evaluation.truth)))
        return evaluation

    monkeypatch.setattr(evaluate_model, "open_stored", lambda model: opened.append(model.name) or open_stored(model))
    monkeypatch.setattr(evaluate_model, "evaluate", noting)
    return passes


def test_only_what_changed_is_scored_again(lab, study_with, detected):
    study = study_with(lab, *SMALL, "seeds=[0]", "evaluate={}")
    evaluate.run(lab, study)
    result = RunResult.read(lab.scores / "_gated-0")
    assert (result.protocol, result.test, set(result.val)) == ("visdrone", None, {"coco", "visdrone", "ultralytics"})
    assert result.parameters == sum(part.numel() for part in build(study.runs["_gated"].architecture, 10).parameters())
    assert Detections(**np.load(lab.scores / "_gated-0/detections.npz")).boxes.shape[1] == 4

    evaluate.run(lab, study_with(lab, *SMALL, "seeds=[0,1]", "evaluate={}"))
    assert detected == [("_gated-0", 4), ("_gated-1", 4)]
    store(lab, study, study.jobs[0])
    evaluate.run(lab, study)
    assert detected[2:] == [("_gated-0", 4)]
    assert {path.name for path in lab.scores.iterdir()} == {"examples", "_gated-0"}


def test_an_early_report_scores_outside_dvcs_outputs_and_evaluate_takes_that_over(lab, study_with, detected):
    study = study_with(lab, *SMALL, "seeds=[0,5]")
    before = path_digest(lab.root / "runs")
    report.run_early(lab, study, score=True)
    results = Results.read(lab.reports)
    assert ([run.seed for run in results.runs], [gap.seed for gap in results.missing]) == ([0], [5])
    assert results.runs[0].test is not None
    assert path_digest(lab.root / "runs") == before

    shutil.rmtree(lab.fetched)
    evaluate.run(lab, study_with(lab, *SMALL, "seeds=[0]"))
    assert detected == [("_gated-0", 4), ("_gated-0", 2)]
    assert results.runs[0].AP == RunResult.read(lab.scores / "_gated-0").AP


@pytest.mark.parametrize("sign", [1, -1])
def test_eigen_cam_lights_the_place_that_stands_out(sign):
    torch.manual_seed(0)
    activations = 0.01 * torch.randn(8, 6, 9)
    activations[:, 2, 7] += sign * torch.arange(8.0)
    heat = evaluate_model.eigen_cam(activations)
    assert (heat > 0.05).nonzero().tolist() == [[2, 7]]
    assert evaluate_model.eigen_cam(torch.zeros(8, 6, 9)).sum() == 0


def test_the_probe_reads_the_mean_and_rise_of_each_channel_that_enters_a_gate():
    detector, seen = build(ModelSettings(model="yolo-ds-n"), 2).train(), []
    gates = [module for module in detector.modules() if isinstance(module, GatedCsp)]
    gates[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].flatten(1).numpy()))
    probes = evaluate_model.probe(
        detector, [np.random.default_rng(0).integers(256, size=(60, 90, 3), dtype=np.uint8)], 96
    )
    assert probes["heat0"].shape == (16, 24)
    block, mean, rise = probes["channels"].T
    assert set(block) == set(range(8))
    assert mean[block == 0] == pytest.approx(seen[0].mean(1), abs=1e-5)
    assert rise[block == 0] == pytest.approx(seen[0].max(1) - seen[0].mean(1), abs=1e-5)
