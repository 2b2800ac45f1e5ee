import errno
from itertools import islice
from pathlib import Path

import pytest
import torch

from detlab.errors import InputError
from detlab.train import resume


def weights(trainer, folder):
    list(trainer.train(folder))
    return trainer.model.state_dict()


def same(one, other):
    return all(torch.equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize(
    "case", [{"model": "yolo-ds-n"}, {"model": "yolo11n", "teacher": "yolo11n", "optimizer": "muon"}]
)
def test_a_resumed_training_ends_on_the_same_bits(make_trainer, tmp_path, case):
    """Both cases draw noise, and have gradients waiting at the end of an epoch."""
    case = case | {"close_mosaic": 1, "validate_every": 2, "nominal_batch": 16}
    unbroken = weights(make_trainer(**case), tmp_path / "unbroken")
    broken = make_trainer(**case)
    list(islice(broken.train(tmp_path / "broken"), 2))
    assert any(gradient.any() for gradient in broken.optimizer.gradients)
    resumed = make_trainer(**case)
    assert same(unbroken, weights(resumed, tmp_path / "broken"))
    assert resumed.history[:2] == broken.history and "val/AP" in resumed.history[1]


def test_weights_follow_the_seed_and_not_the_worker_count(make_trainer, tmp_path, monkeypatch):
    alone = weights(make_trainer(epochs=1), tmp_path / "alone")
    monkeypatch.setenv("DETLAB_WORKERS", "3")
    assert same(alone, weights(make_trainer(epochs=1), tmp_path / "workers"))
    assert not same(alone, weights(make_trainer(epochs=1, seed=1), tmp_path / "other"))


def test_a_full_disk_leaves_the_last_checkpoint_whole(make_trainer, tmp_path, monkeypatch):
    epochs = make_trainer().train(tmp_path)
    next(epochs)
    write = Path.write_bytes

    def fill(path, data):
        write(path, data[:1000])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(OSError, match="No space"):
        next(epochs)
    assert [path.name for path in tmp_path.iterdir()] == [resume.STATE]
    assert len(resume.load_state(tmp_path)["history"]) == 1


def test_a_truncated_checkpoint_is_named(tmp_path):
    resume.save_state(tmp_path, {"weights": torch.ones(1000)})
    path = tmp_path / resume.STATE
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"state\.pt is damaged"):
        resume.load_state(tmp_path)


def test_a_loss_that_turns_nan_stops_the_run_and_is_named(make_trainer, tmp_path):
    trainer = make_trainer("yolo11n", teacher="yolo11n", nominal_batch=64, warmup_epochs=0)
    next(trainer.objective.distiller.parameters()).data.fill_(float("nan"))
    with pytest.raises(InputError, match=r"not finite in epoch 1, in: distill\."):
        weights(trainer, tmp_path)
    assert resume.load_state(tmp_path) is None


def test_running_out_of_memory_names_the_setting(make_trainer, tmp_path):
    trainer = make_trainer()
    trainer.objective.register_forward_pre_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InputError, match=r"Set train\.micro_batch to 2"):
        weights(trainer, tmp_path)


def test_micro_batches_make_as_many_updates_as_whole_ones(make_trainer, tmp_path):
    trainer = make_trainer(epochs=1, nominal_batch=4, micro_batch=2)
    sizes = []
    trainer.objective.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0].pixels)))
    weights(trainer, tmp_path)
    assert sizes == [2] * 6 and trainer.optimizer.updates == 3


def test_warm_up_and_decay_follow_the_recipe(make_trainer):
    optimizer = make_trainer(epochs=10, warmup_epochs=2, nominal_batch=20).optimizer  # Three batches an epoch.
    optimizer.update(3)
    weight, norm, bias = optimizer.rule.param_groups
    assert weight["lr"] == norm["lr"] == pytest.approx(0.5 * 0.00901)
    assert bias["lr"] == pytest.approx((0.1 + 0.00901) / 2) and bias["momentum"] == pytest.approx((0.8 + 0.937) / 2)
    optimizer.update(20)
    assert [optimizer.is_due(step) for step in (24, 25)] == [False, True]
    assert bias["lr"] == pytest.approx(0.01 * (1 - 0.6 * 0.99))


@pytest.mark.parametrize("model", ["yolo11n", "yolo26n", "retinanet"])
def test_a_batch_with_no_objects_trains(make_trainer, scenes, model, monkeypatch):
    monkeypatch.setenv("DETLAB_WORKERS", "1")  # Empty arrays have to come through shared memory too.
    dataset, folder = scenes
    train = dataset.splits["train"]
    empty = train.select(range(len(train)), keep=train.labels > 99)
    data = type(dataset)(dataset.format, dataset.classes, dataset.class_ids, dataset.splits | {"train": empty}), folder
    trainer = make_trainer(model, data=data, batch=2)
    terms = trainer.run_step(0, trainer.loader.epoch(0))
    assert torch.isfinite(torch.stack(list(terms.values()))).all() and sum(terms.values()) > 0


def test_progress_names_the_run_the_epoch_the_losses_and_the_time_left(make_trainer, tmp_path, capsys):
    weights(make_trainer(epochs=1), tmp_path)
    words = capsys.readouterr().out.splitlines()[-1].split()
    assert words[:4] == ["run-0", "epoch", "1/1", "box"] and words[-2:] == ["0:00:00", "left"]


def test_the_stored_statistics_are_those_of_the_stored_weights(make_trainer, tmp_path):
    trainer = make_trainer(epochs=2, precision="fp32")
    weights(trainer, tmp_path)
    stem = trainer.model.network.model[0]
    features = stem.conv(trainer.objective.images(next(trainer.loader.epoch(1))))
    torch.testing.assert_close(stem.bn.running_var, features.var((0, 2, 3)), rtol=1e-3, atol=1e-7)
    assert not stem.bn.training and stem.bn.momentum == 0.03


def test_weights_corrupted_by_the_last_update_are_never_stored(make_trainer, tmp_path):
    trainer = make_trainer(epochs=1, nominal_batch=64)
    trainer.optimizer.parameters[0].register_hook(lambda gradient: gradient * float("nan"))
    with pytest.raises(InputError, match="its gradient"):
        weights(trainer, tmp_path)
    assert resume.load_state(tmp_path) is None


def test_a_map_of_one_pixel_is_never_strided_over_in_bfloat16(make_trainer):
    assert make_trainer("retinanet").hardware.precision == "fp32"
    with pytest.raises(InputError, match="Use fp32"):
        make_trainer("retinanet", precision="bf16")


@pytest.mark.parametrize(("freeze", "layers"), [("backbone", {0, 1, 2}), (2, {0, 1}), ([1, "neck"], {1, 3})])
def test_frozen_layers_keep_their_weights_and_statistics(make_trainer, tmp_path, freeze, layers):
    trainer = make_trainer(freeze=freeze, epochs=2, optimizer="muon")
    before = {name: value.clone() for name, value in trainer.model.state_dict().items()}
    after = weights(trainer, tmp_path)
    for layer in range(4):
        names = (f"network.model.{layer}.{name}" for name in ("conv.weight", "bn.bias", "bn.running_var"))
        assert {torch.equal(before[name], after[name]) for name in names} == {layer in layers}


def test_a_layer_that_cannot_be_frozen_is_refused(make_trainer):
    with pytest.raises(InputError, match=r"no layer 4\. Before its head it has 4"):
        make_trainer(freeze=5)
    with pytest.raises(ValueError, match="write `backbone`, `neck`"):
        make_trainer(freeze="backbon")


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_the_backbone_moves_by_its_share_of_the_rate(make_trainer, optimizer):
    def moves(share):
        trainer = make_trainer(optimizer=optimizer, backbone_lr=share, warmup_epochs=0, nominal_batch=4)
        named = dict(trainer.objective.detector.network.model[:4].named_parameters())
        before = {name: value.detach().clone() for name, value in named.items()}
        trainer.run_step(0, trainer.loader.epoch(0))
        return {name: float((value.detach() - before[name]).norm()) for name, value in named.items()}

    whole = moves(1)
    assert all(whole.values())
    expected = {name: move * (1 if name.startswith("3.") else 0.25) for name, move in whole.items()}
    assert moves(0.25) == pytest.approx(expected, rel=0.01)
