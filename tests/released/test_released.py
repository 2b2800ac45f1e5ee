"""What each release stored must open, whole. Never edit these folders: migrate what they hold."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import detlab
from detlab.data.record import Dataset
from detlab.models import stored
from detlab.models.build import build
from detlab.report.results import Results
from detlab.study.reading import read_document, read_study
from detlab.tracking.registry.decisions import Decision
from detlab.tracking.registry.version_record import VersionRecord
from detlab.train.trainer import Trainer
from tests.released.keep import layout

pytestmark = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_the_study_keeps_every_setting(release):
    assert holds(read_study(release / "params.yaml").model_dump(mode="json"), read_document(release / "params.yaml"))


@pytest.mark.parametrize("name", ["plain-0", "teacher", "model.onnx"])
def test_a_model_finds_what_it_found(release, name):
    expected = json.loads((release / "found.json").read_bytes())[name]
    assert expected
    np.testing.assert_allclose(detlab.load(release / name)(release / "scene.jpg")[0].rows, expected, atol=0.01)


def test_built_in_models_still_take_their_weights(release):
    layouts = json.loads((release / "layouts.json").read_bytes())
    assert {name: layout(name) for name in layouts} == layouts


def test_results_and_registry_entries_keep_every_value(release):
    for kind, name in [(Results, "results.json"), (VersionRecord, "evidence.json"), (Decision, "decision.json")]:
        text = (release / name).read_bytes()
        assert holds(kind.model_validate_json(text).model_dump(mode="json"), json.loads(text))


def test_the_resume_state_restores_its_training(release, tmp_path):
    (job,), dataset = read_study(release / "params.yaml").jobs_of("plain"), Dataset.load(release / "record.npz")
    trainer = Trainer(job, build(job.run.architecture, len(dataset.classes), release), None, dataset, tmp_path)
    torch.use_deterministic_algorithms(False)
    assert list(trainer.train(release)) == json.loads((release / "plain-0/history.json").read_bytes())
    finished = stored.load(release / "plain-0")[0].state_dict()
    torch.testing.assert_close(trainer.model.state_dict(), finished, rtol=0, atol=0)
