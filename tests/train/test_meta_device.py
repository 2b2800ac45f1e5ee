"""A training step on the `meta` device, which stands in for a GPU: its tensors have shapes but no values."""

import os
import re
from contextlib import nullcontext

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from detlab.models.built_in import BUILT_IN
from detlab.train import trainer
from detlab.train.hardware import Hardware

aten = torch.ops.aten
READS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2, aten.bincount}
INDEXING = {aten.index, aten.index_put, aten.index_put_}
RESULTS = {}


class Strict(TorchDispatchMode):
    """Fails on an operation that mixes devices, or that makes the host wait for a GPU."""

    def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
        keywords, kind = keywords or {}, function.overloadpacket
        given = [one for each in (*arguments, *keywords.values()) for one in (each if type(each) is list else [each])]
        tensors = [each for each in given if isinstance(each, Tensor)]
        if kind is aten._to_copy and keywords.get("device", tensors[0].device) != tensors[0].device:
            assert keywords.get("non_blocking") and not tensors[0].is_meta, "a copy waits for the device"
        elif any(each.is_meta for each in tensors):
            assert all(each.is_meta or each.ndim == 0 for each in tensors), f"{function} mixes devices"
            by_mask = kind in INDEXING and any(each.dtype == torch.bool for each in arguments[1] if each is not None)
            assert kind not in READS and not by_mask, f"{function} waits for the device"
            if not function._schema.is_mutable and not function.is_view:
                # PyTorch works out a `meta` result in Python, slowly, and most operations repeat.
                key = (function, *((x.shape, x.stride(), x.dtype) if isinstance(x, Tensor) else x for x in given))
                if key not in RESULTS:
                    RESULTS[key] = function(*arguments, **keywords)
                return fresh(RESULTS[key])
        return function(*arguments, **keywords)


def fresh(result):
    if isinstance(result, tuple | list):
        return type(result)(map(fresh, result))
    return (
        result
        if result is None
        else torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device="meta")
    )


class NoUploads(TorchFunctionMode):
    """On `meta`, `torch.tensor` skips the copy that a GPU would wait for."""

    def __torch_function__(self, function, _, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if function in (torch.tensor, torch.as_tensor, Tensor.new_tensor) and result is not arguments[0]:
            assert not result.is_meta, "a copy waits for the device"
        return result


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x.cpu(),
        lambda x: x + torch.ones(3),
        lambda x: x + torch.ones(3).to(x.device),
        lambda x: x + x.new_tensor([1, 2, 3]),
        lambda x: x + torch.tensor([1, 2, 3], device=x.device),
    ],
)
def test_each_kind_of_fault_is_seen(fault):
    x = torch.ones(3, device="meta")
    with pytest.raises(AssertionError, match=r"waits|mixes"), Strict(), NoUploads():
        fault(x)


def dense_models():
    """One size of each family, or every size with DETLAB_ALL_SIZES=1, which takes a few minutes."""
    names = [name for name in BUILT_IN if name not in ("faster-rcnn", "retinanet")]
    families = {re.sub(r"(?<=[\d-])[a-z](?=-p2$|$)", "", name): name for name in reversed(names)}
    return names if os.environ.get("DETLAB_ALL_SIZES") else sorted(families.values())


@pytest.mark.parametrize("taught", [False, True], ids=["alone", "taught"])
@pytest.mark.parametrize("model", dense_models())
def test_a_step_never_mixes_devices_or_waits(make_trainer, monkeypatch, model, taught):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It knows no `meta`.
    monkeypatch.setattr(trainer, "prepare", lambda *_: Hardware(torch.device("meta"), "fp32", False, 0))
    made = make_trainer(model, teacher=model if taught else None, batch=2, warmup_epochs=0)
    with Strict(), NoUploads():
        terms = made.run_step(0, made.loader.epoch(0))
    assert all(term.is_meta for term in terms.values()) and ("distill" in terms) is taught


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_update_reads_no_value(make_trainer, optimizer, precision):
    """On a CPU, since `meta` has no fused optimizers."""
    made, seen = make_trainer(optimizer=optimizer, precision=precision).optimizer, set()

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
            seen.add(function.overloadpacket)
            return function(*arguments, **keywords or {})

    with Recording():
        made.backward(made.parameters[0].sum())
        made.update(0)
    assert aten._foreach_lerp_ in seen and not seen & READS
