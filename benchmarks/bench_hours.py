"""How much of `--hours` the whole study of `detlab init` takes, on data that the estimate was not calibrated on."""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks import SAMPLES, Entry
from benchmarks.bench_study import timed
from detlab.selftest.scenes import scenes
from detlab.study import machine


def run(scratch: Path) -> Iterator[Entry]:
    """`HOURS=1` sets the budget."""
    hours = float(os.environ.get("HOURS", 0.05))
    for name, source in {"coco": SAMPLES / "coco", "scenes": scenes(scratch, train=150, val=40, size=416)[1]}.items():
        lab = scratch / name
        timed(["detlab", "init", str(lab), "--data", str(source), "--start=imagenet", f"--hours={hours}"], scratch)
        took = timed(["dvc", "repro"], lab, **{machine.CACHE.name: str(scratch / "cache")})
        yield Entry(f"hours/{name}", took / 3600 / hours, None, "of the budget")
