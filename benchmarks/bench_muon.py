"""An epoch under Muon beside one under AdamW, on a CPU that is held to AVX2, with an update after every batch."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks import AVX2, Entry
from benchmarks.bench_train import UNIT, VISDRONE
from detlab.selftest.epoch_time import Case, apart, ours

CASES: dict[str, tuple[Case, dict[str, Any]]] = {
    "yolo11n-256-pixels": (Case(VISDRONE), {"crop": 256, "batch": 8}),
    "drone-n-256-pixels": (Case(VISDRONE, "drone-n"), {"crop": 256, "batch": 8}),
    "yolo11n-128-pixels": (Case(VISDRONE), {"crop": 128, "batch": 16}),
}


def epoch(case: Case, **recipe: Any) -> float:
    # The variables hold the kernels to AVX2, but not PyTorch's report of what the CPU has.
    with patch("torch.cpu._is_avx512_bf16_supported", lambda: False):
        return ours(case, lr=0.001, nominal_batch=recipe["batch"], **recipe).epoch


def run(scratch: Path) -> Iterator[Entry]:
    for name, (case, recipe) in CASES.items():
        with patch.dict(os.environ, AVX2, DETLAB_DEVICE="cpu"):
            muon, adamw = (apart(epoch, case, optimizer=optimizer, **recipe) for optimizer in ("muon", "adamw"))
        yield Entry(f"muon/{name}", muon, adamw, UNIT)
        yield Entry(f"muon/{name}/over-adamw", muon / adamw, None, "×")
