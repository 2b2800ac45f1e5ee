import json

import pytest
import torch

from detlab.data.sources.demo import generate
from detlab.models.build import build
from detlab.selftest.stock import read_hashed
from detlab.stages.training_curve import curve_scorer
from detlab.study.data import DemoSettings
from detlab.study.evaluate import EvaluateSettings
from detlab.study.schema import Job, Run, Student
from detlab.train.trainer import Trainer


@pytest.fixture(scope="session")
def hashed():
    return lambda folder: (read_hashed(folder), folder)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory, hashed):
    folder = tmp_path_factory.mktemp("scenes") / "demo"
    generate(folder, DemoSettings(train=10, val=4, size=64))
    return hashed(folder)


@pytest.fixture(scope="session")
def visdrone(samples, hashed):
    return hashed(samples / "visdrone")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A model of three backbone layers and one neck layer."""
    path = tmp_path_factory.mktemp("model") / "net.yaml"
    backbone = [[-1, 1, "Conv", [width, 3, 2]] for width in (8, 16, 16)]
    head = [[-1, 1, "Conv", [16, 3, 2]], [[2, 3], 1, "Detect", ["nc"]]]
    path.write_text(json.dumps({"backbone": backbone, "head": head}))
    return str(path)


@pytest.fixture(scope="session")
def make_trainer(scenes, tiny):
    def make_trainer(model=tiny, seed=0, data=scenes, teacher=None, plugin=None, **recipe):
        recipe = {"epochs": 3, "image_size": 64, "batch": 4, "nominal_batch": 8, "warmup_epochs": 1} | recipe
        settings = {"model": model, "train": recipe, "plugin": plugin and str(plugin)}
        run = Student(**settings, teacher="t") if teacher else Run(**settings)
        dataset, folder = data
        torch.manual_seed(seed)
        detector = build(run.architecture, len(dataset.classes))
        taught_by = build(Run(model=teacher).architecture, len(dataset.classes)) if teacher else None
        validate = curve_scorer(dataset, folder, EvaluateSettings(), recipe["image_size"])
        return Trainer(Job("run", seed, run), detector, taught_by, dataset, folder, validate)

    yield make_trainer
    torch.use_deterministic_algorithms(False)
