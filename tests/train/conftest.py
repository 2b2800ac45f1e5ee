import pytest
import torch

from benchmarks.stock import read_hashed
from detlab.data.sources.demo import generate
from detlab.models.build import build
from detlab.study.data import DemoSettings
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
def make_trainer(scenes):
    def make_trainer(model="yolo11n", seed=0, data=scenes, teacher=None, **recipe):
        recipe = {"epochs": 3, "image_size": 64, "batch": 4, "nominal_batch": 8, "warmup_epochs": 1} | recipe
        run = Student(model=model, train=recipe, teacher="t") if teacher else Run(model=model, train=recipe)
        dataset, folder = data
        torch.manual_seed(seed)
        detector = build(run.architecture, len(dataset.classes))
        taught_by = build(Run(model=teacher).architecture, len(dataset.classes)) if teacher else None
        return Trainer(Job("run", seed, run), detector, taught_by, dataset, folder)

    yield make_trainer
    torch.use_deterministic_algorithms(False)
