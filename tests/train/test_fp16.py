"""What a T4 runs. A CPU has the same autocast and the same loss scaler."""

from itertools import count, islice
from pathlib import Path

import pytest
import torch

from detlab.data.record import Dataset
from detlab.errors import InputError
from detlab.models.build import build
from detlab.study.reading import read_study
from detlab.study.schema import Job
from detlab.train import resume
from detlab.train.trainer import Trainer

SMALL = {"batch": 2, "epochs": 2}


def overflow(detector, passes):
    calls = count()
    layer = detector.network.model[1].conv
    layer.register_forward_hook(lambda _, __, output: output * 6e4 * 6e4 if next(calls) in passes else None)


@pytest.mark.parametrize(("first", "second"), [("fp32", "fp16"), ("fp16", "fp32"), ("fp16", "fp16")])
def test_a_training_resumes_in_another_precision_with_the_same_gradients(make_trainer, tmp_path, first, second):
    recipe = SMALL | {"warmup_epochs": 0, "nominal_batch": 16}
    begun, resumed = make_trainer(precision=first, **recipe), make_trainer(precision=second, **recipe)
    begun.optimizer.scaler._init_scale = 8.0
    next(begun.train(tmp_path))
    epochs = resumed.train(tmp_path)
    next(epochs)
    one, other = (
        torch.nn.utils.get_total_norm(each.optimizer.gradients).item() / each.optimizer.scaler.get_scale()
        for each in (begun, resumed)
    )
    assert 0 < one < 1e4 and other == pytest.approx(one)
    assert next(epochs)["epoch"] == 2


def test_gradients_that_overflowed_do_not_reach_a_training_without_a_scaler(make_trainer, tmp_path):
    recipe = SMALL | {"warmup_epochs": 0, "nominal_batch": 16}
    begun = make_trainer(precision="fp16", **recipe)
    overflow(begun.objective.detector, {4})
    next(begun.train(tmp_path))
    assert not resume.load_state(tmp_path)["optimiser"]["gradients"][0].isfinite().all()
    assert len(list(make_trainer(precision="fp32", **recipe).train(tmp_path))) == 2


def test_the_first_releases_state_resumes_in_fp16(tmp_path):
    release = Path(__file__).parents[1] / "released/0.1.0"
    run, dataset = read_study(release / "params.yaml").runs["plain"], Dataset.load(release / "record.npz")
    run = run.model_copy(update={"train": run.train.model_copy(update={"precision": "fp16"})})
    trainer = Trainer(
        Job("plain", 0, run), build(run.architecture, len(dataset.classes), release), None, dataset, tmp_path
    )
    assert len(list(trainer.train(release))) == run.train.epochs
    stored = resume.load_state(release)["optimiser"]["rule"]["muon"]["state"]
    torch.testing.assert_close(trainer.optimizer.rule.state_dict()["muon"]["state"], stored, rtol=0, atol=0)


def test_an_overflow_in_a_forward_pass_costs_one_update_and_nothing_else(make_trainer, tmp_path):
    trainer = make_trainer(precision="fp16", **SMALL, nominal_batch=2)
    trainer.optimizer.scaler._init_scale = 8.0
    overflow(trainer.objective.detector, {2})
    overflow(trainer.model, {0})  # In precise BN.
    first, last = trainer.train(tmp_path)
    assert first["overflows"] == 1 and "overflows" not in last and 0 < first["loss/cls"] < 100
    assert all(value.isfinite().all() for value in trainer.model.state_dict().values())
    assert all(value.isfinite().all() for value in resume.load_state(tmp_path)["objective"].values())
    assert trainer.optimizer.scaler.get_scale() == 8


def test_a_model_that_always_overflows_stops_and_is_told_to_use_fp32(make_trainer, tmp_path):
    trainer = make_trainer(precision="fp16", **SMALL)
    overflow(trainer.objective.detector, range(100))
    with pytest.raises(InputError, match=r"set train\.precision to fp32"):
        list(islice(trainer.train(tmp_path), 2))


def test_gradients_that_overflow_at_every_scale_stop_the_run(make_trainer, tmp_path):
    trainer = make_trainer(precision="fp16", **SMALL, nominal_batch=2)
    trainer.optimizer.scaler._init_scale = 2**-6
    trainer.optimizer.parameters[0].register_hook(lambda gradient: gradient * float("inf"))
    with pytest.raises(InputError, match="its gradient"):
        list(trainer.train(tmp_path))
