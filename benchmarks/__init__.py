"""Side-by-side timings against peers. Each `bench_NAME.py` has `run(scratch)`, which yields entries."""

import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import detlab  # noqa: F401  Turns the peers' telemetry off too.

SAMPLES = Path(os.environ.get("DETLAB_SAMPLES", Path(__file__).parents[2] / "shared")).resolve() / "data"
AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
"""Holds PyTorch's and OpenVINO's kernels to AVX2. ONNX Runtime has no such switch."""


def alternating(*sides: Callable[[], float]) -> list[float]:
    """The median of three timings of each side. They take turns, so that a busy minute falls on all of them."""
    rounds = [[side() for side in sides] for _ in range(3)]
    return [statistics.median(timings) for timings in zip(*rounds, strict=True)]


@dataclass(frozen=True)
class Entry:
    """Less is better. `peer` is None where there is nothing to compare with."""

    name: str
    ours: float
    peer: float | None
    unit: str

    @property
    def speedup(self) -> float | None:
        return None if self.peer is None else self.peer / self.ours
