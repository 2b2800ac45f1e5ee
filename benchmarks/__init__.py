"""Side-by-side timings against peers. Each `bench_NAME.py` has `run(scratch)`, which yields entries."""

import os
from dataclasses import dataclass
from pathlib import Path

import detlab  # noqa: F401  Turns the peers' telemetry off too.

SAMPLES = Path(os.environ.get("DETLAB_SAMPLES", Path(__file__).parents[2] / "shared")).resolve() / "data"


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
