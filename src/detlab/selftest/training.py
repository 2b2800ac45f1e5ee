"""Checks of the card, the loader, a training step, resuming and compiling."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from detlab.selftest.outcome import Failed, Skipped
from detlab.selftest.scenes import make_trainer
from detlab.study import devices, machine
from detlab.train.compiling import compile_problem
from detlab.train.cuda import cuda_problem, gives_nan_in_fp16
from detlab.train.hardware import has_bf16
from detlab.train.trainer import Trainer

TOLERANCES = {"fp32": 0.03, "bf16": 0.15, "fp16": 0.15}
"""How far a loss may be from the CPU's, as a share of it. Rounding changes which anchors are assigned."""
MOST_STEPS = 24
"""In FP16, updates are skipped while the loss scale falls from 2¹⁶."""


class _CpuNoise(TorchFunctionMode):
    """Draws a model's noise (masks, gates, sampled proposals) on the CPU, so that every device gets the same."""

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function in (torch.rand_like, torch.randn_like):
            return function(torch.empty(arguments[0].shape)).to(arguments[0])
        if function in (torch.rand, torch.randn, torch.randperm):
            return function(*arguments).to(keywords.get("device"), keywords.get("dtype"))
        return function(*arguments, **keywords)


@contextmanager
def _set_up(precision: str, workers: int = 0) -> Iterator[str]:
    """Gives the precision to train in. `cpu` stands for FP32 on the CPU, whichever device is being tested."""
    changes = {machine.WORKERS.name: str(workers)} | ({machine.DEVICE.name: "cpu"} if precision == "cpu" else {})
    with patch.dict(os.environ, changes):
        yield "fp32" if precision == "cpu" else precision


def _require(precision: str) -> None:
    device = devices.torch_device()
    if precision == "bf16" and not has_bf16(torch.device(device)):
        raise Skipped("this device only emulates bfloat16")
    if precision == "fp16" and device == "cpu":
        raise Skipped("FP16 training needs a card")
    if precision == "fp16" and gives_nan_in_fp16(devices.describe(device)):
        raise Skipped("this card gives NaN in FP16, so detlab trains on it in FP32")


def _steps(trainer: Trainer) -> Iterator[float]:
    """Train, and give each step's loss."""
    torch.manual_seed(0)
    batches = chain.from_iterable(map(trainer.loader.epoch, range(trainer.settings.epochs)))
    for step in range(MOST_STEPS):
        yield float(sum(trainer.run_step(step, batches).values()))


def _compare(loss: float, expected: float, tolerance: float, other: str) -> str:
    sentence = f"loss {loss:.4g}, against {expected:.4g} {other}"
    if not abs(loss - expected) <= tolerance * expected:
        raise Failed(sentence)
    return sentence


def card(scratch: Path) -> str:
    if (device := devices.torch_device()) == "cpu":
        raise Skipped("the CPU is being tested")
    if problem := cuda_problem(device):
        raise Failed(problem)
    return f"{devices.describe(device)} ran a test calculation"


def loader(scratch: Path) -> str:
    def values(where: str, workers: int) -> list[torch.Tensor]:
        with _set_up(where, workers), closing(make_trainer(scratch, precision="fp32").loader) as made:
            return [torch.as_tensor(value).cpu() for value in tree_leaves([*made.epoch(0), *made.epoch(1)])]

    if not all(torch.equal(*pair) for pair in zip(values("cpu", 0), values("fp32", 2), strict=True)):
        raise Failed("the batches from two workers differ from those of the training process")
    return "two workers give the same batches as none"


@cache
def _cpu_loss(scratch: Path, model: str, mode: str) -> float:
    with _set_up("cpu") as precision:
        trainer = make_trainer(scratch, model, mode, precision=precision)
    with _CpuNoise():
        return next(_steps(trainer))


def train(scratch: Path, model: str, precision: str, mode: str) -> str:
    """The first loss is the CPU's, the weights move, and the loss is finite after that."""
    _require(precision)
    is_reference = (devices.torch_device(), precision) == ("cpu", "fp32")
    expected = None if is_reference else _cpu_loss(scratch, model, "plain" if mode == "muon" else mode)
    with _set_up(precision):
        trainer = make_trainer(scratch, model, mode, precision=precision)
    weights, steps = trainer.optimizer.parameters, _steps(trainer)
    start = [value.detach().clone() for value in weights]
    with _CpuNoise():
        first = next(steps)
    for loss in steps:
        if not all(map(torch.equal, start, weights)):
            if not math.isfinite(loss):
                raise Failed("the loss is not finite after the first update")
            break
    else:
        raise Failed(f"no weight changed in {MOST_STEPS} steps; the first loss was {first:.4g}")
    if expected is None:
        return f"loss {first:.4g}"
    return _compare(first, expected, TOLERANCES[precision], "on the CPU in FP32")


def resume(scratch: Path, first: str, second: str) -> str:
    """A training that is stopped with gradients waiting, and goes on in another precision or on another device."""
    _require(first)
    _require(second)

    def epochs(kind: str, folder: str) -> Iterator[dict[str, float]]:
        with _set_up(kind) as precision:
            return make_trainer(scratch, mode="muon", precision=precision, epochs=6, nominal_batch=6).train(
                Path(folder)
            )

    def last_loss(rows: Iterator[dict[str, float]]) -> float:
        return sum(value for name, value in list(rows)[-1].items() if name.startswith("loss/"))

    with tempfile.TemporaryDirectory(dir=scratch) as whole, tempfile.TemporaryDirectory(dir=scratch) as stopped:
        unbroken = epochs(first, whole)
        list(islice(unbroken, 5))
        shutil.copytree(whole, stopped, dirs_exist_ok=True)
        expected, loss = last_loss(unbroken), last_loss(epochs(second, stopped))
    exact = devices.torch_device() == "cpu" and first == second
    return _compare(loss, expected, 0 if exact else TOLERANCES["fp16"], "without a stop")


def compiled(scratch: Path, mode: str) -> str:
    """Five steps, since a CUDA graph is recorded in the second and replayed from the third."""
    if problem := compile_problem():
        raise Skipped(problem)
    with _set_up("auto"):
        plain, fast = (
            list(islice(_steps(make_trainer(scratch, "yolo11n", mode, compile=on)), 5)) for on in (False, True)
        )
    return _compare(sum(fast) / 5, sum(plain) / 5, TOLERANCES["fp16"], "uncompiled")
