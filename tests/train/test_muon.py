import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from detlab.train import muon


@pytest.mark.parametrize("shape", [(16, 16), (16, 144), (48, 8), (24, 32)])
@pytest.mark.parametrize("rank", [2, 100])
def test_orthogonalizing_applies_the_polynomial_to_the_singular_values(shape, rank):
    torch.manual_seed(0)
    matrices = (
        torch.randn(3, shape[0], rank) @ torch.randn(3, rank, shape[1]) * torch.tensor([1e-4, 1, 50])[:, None, None]
    )
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    values /= values.norm(dim=1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = (left * values[:, None]) @ right
    assert (muon.orthogonalize(matrices, torch.float32) - expected).norm() < 0.01 * expected.norm()


def test_an_all_zero_gradient_moves_nothing():
    assert not muon.orthogonalize(torch.zeros(1, 4, 36), torch.float32).any()


@pytest.mark.parametrize("native", [False, True])
def test_steps_follow_pytorchs_muon_and_go_on_from_its_state(make_trainer, monkeypatch, native):
    monkeypatch.setattr(muon, "has_bf16", lambda _: native)
    rule = make_trainer(optimizer="muon", weight_decay=2, momentum=0.9).optimizer.rule
    own = rule.param_groups[-1]["params"]
    theirs = [matrix.clone() for matrix in own]
    peer = torch.optim.Muon(theirs, 0.01, 2, 0.9, adjust_lr_fn="match_rms_adamw")
    for matrix in theirs:
        matrix.grad = torch.randn_like(matrix) * 10
    peer.step()
    rule.load_state_dict(rule.state_dict() | {"muon": copy.deepcopy(peer.state_dict())})
    start = [one.copy_(other).clone() for one, other in zip(own, theirs, strict=True)]
    for _ in range(2):
        for one, other in zip(own, theirs, strict=True):
            other.grad = one.grad.normal_().clone()
        rule.step()
        peer.step()
    for one, other, first in zip(own, theirs, start, strict=True):
        assert (one - other).norm() < 0.06 * (other - first).norm()


def test_excitation_blocks_get_muon_and_a_state_that_gave_them_to_adamw_goes_on(make_trainer):
    trainer = make_trainer("yolo-dos-baseline", optimizer="muon")
    optimizer, detector = trainer.optimizer, trainer.objective.detector
    gates = [value for name, value in detector.named_parameters() if ".se." in name and value.ndim == 4]

    def in_adamw():
        return {value for group in optimizer.rule._adamw.param_groups for value in group["params"]}

    assert len(gates) == 14 and in_adamw().isdisjoint(gates)
    rule, optimizer.rule = optimizer.rule, optimizer._make_rule(excitations=False)
    gates[0].grad.fill_(1)
    optimizer.update(5)
    state, optimizer.rule = copy.deepcopy(optimizer.state_dict()), rule
    optimizer.load_state_dict(state)
    assert in_adamw() >= set(gates) and optimizer.rule._adamw.state[gates[0]]["exp_avg"].min() > 0


def test_nothing_is_multiplied_in_emulated_bfloat16(make_trainer, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    optimizer, types = make_trainer(optimizer="muon").optimizer, set()

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
            if "mm" in function.__name__:
                types.add(arguments[0].dtype)
            return function(*arguments, **keywords or {})

    with Products():
        optimizer.update(0)
    assert types == {torch.float32}


def test_muon_moves_a_hidden_kernel_equally_far_in_every_direction_and_adamw_moves_the_rest(make_trainer):
    trainer = make_trainer("drone-n", optimizer="muon", lr=0.01, weight_decay=0, warmup_epochs=0)
    stem, hidden = (trainer.objective.detector.network.model[index].conv.weight for index in (0, 3))
    before = stem.detach().clone(), hidden.detach().clone()
    stem.grad.normal_(std=0.01)
    hidden.grad.normal_(std=0.01).mul_(torch.linspace(0.1, 1, len(hidden)).view(-1, 1, 1, 1))
    trainer.optimizer.update(0)
    # Adam's first step is the rate itself. Muon's is near an orthogonal matrix, times 0.2·√(its longer side).
    assert (stem - before[0]).abs().median().item() == pytest.approx(0.01, rel=1e-3)
    stretch = torch.linalg.svdvals((hidden - before[1]).flatten(1)) / (0.01 * 0.2 * (48 * 9) ** 0.5)
    assert stretch.min() > 0.6 and stretch.max() < 1.25


def test_an_fp16_overflow_in_one_of_muons_kernels_skips_the_whole_step(make_trainer):
    optimizer = make_trainer(optimizer="muon", precision="fp16", warmup_epochs=0).optimizer
    before = [value.detach().clone() for value in optimizer.parameters]
    optimizer.scaler.scale(torch.ones(1))
    for gradient in optimizer.gradients:
        gradient.normal_()
    optimizer.rule.param_groups[-1]["params"][0].grad.fill_(float("nan"))
    optimizer.update(0)
    assert all(map(torch.equal, before, optimizer.parameters))
    assert not any(each["momentum_buffer"].any() for each in optimizer.rule.state_dict()["muon"]["state"].values())
