"""One whole epoch, with loading, beside stock Ultralytics. `detlab.selftest.epoch_time` says how it is timed."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks import AVX2, SAMPLES, Entry, alternating
from detlab.selftest.epoch_time import Case, apart, ours, stock
from detlab.study import devices

UNIT = "s/epoch"
GPU_REPEATS = 5
VISDRONE = SAMPLES / "visdrone"
GOALS = {
    "yolo11n": Case(VISDRONE),
    "yolov8n-p2": Case(VISDRONE, "yolov8n-p2"),
    "distill": Case(VISDRONE, teacher="yolo11m"),
}


def _stock(case: Case, scratch: Path, tuned: bool) -> float:
    return float(apart(stock, case, scratch, tuned).epoch)


def _ours(case: Case, **changes: Any) -> float:
    return float(apart(ours, case, **changes).epoch)


def _repeated(scratch: Path) -> Path:
    """On a card, the sample's 20 batches would all be loaded ahead before the clock starts."""
    for file in VISDRONE.glob("*/*/*"):
        for copy in range(GPU_REPEATS if "train" in file.parts[-3] else 1):
            target = (scratch / "repeated" / file.relative_to(VISDRONE)).with_stem(f"{file.stem}_{copy}")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    return scratch / "repeated"


def run(scratch: Path) -> Iterator[Entry]:
    """`CASES=yolo11n` runs one case. Stock's best is the faster of its default and its tuned setting."""
    on_gpu = devices.torch_device() != "cpu"
    data = _repeated(scratch) if on_gpu else VISDRONE
    for name in os.environ.get("CASES", " ".join(GOALS)).split():
        case = GOALS[name]._replace(data=data)
        own = apart(ours, case)
        default, tuned = (apart(stock, case, scratch, tuned) for tuned in (False, True))
        yield Entry(f"train/{name}/default", own.epoch, default.epoch, UNIT)
        yield Entry(f"train/{name}/tuned", own.epoch, tuned.epoch, UNIT)
        yield Entry(f"train/{name}/warm-up", own.warm_up, tuned.warm_up, "s")
        if on_gpu:
            yield Entry(f"train/{name}/compiled", _ours(case, compile=True), tuned.epoch, UNIT)
            continue
        best = partial(_stock, case, scratch, tuned.epoch < default.epoch)
        in_fp32 = partial(_ours, case, precision="fp32")
        yield Entry(f"train/{name}/fp32", *alternating(in_fp32, best), UNIT)
        if torch.backends.cpu.get_cpu_capability() != "AVX2":
            with patch.dict(os.environ, AVX2):
                yield Entry(f"train/{name}/avx2", *alternating(in_fp32, best), UNIT)
