"""A small training beside one busy process for each core, where twice its time alone is fair.

Between operators, OpenMP's threads spin for a while before they sleep. Each row tries one length of that spin.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks import Entry
from benchmarks.bench_train import UNIT
from detlab.data.sources.demo import generate
from detlab.selftest.epoch_time import Case, apart, ours
from detlab.study import machine
from detlab.study.data import DemoSettings
from detlab.study.workers import end_with_parent

SPINS = {"detlab": None, "openmp-default": "300000", "spin-1000": "1000", "no-spin": "0"}


@contextmanager
def busy_cores() -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(machine.threads()):
            command = [sys.executable, "-c", "while True: pass"]
            process = running.enter_context(
                subprocess.Popen(command, preexec_fn=lambda: end_with_parent(signal.SIGKILL))
            )
            running.callback(process.kill)
        yield


def run(scratch: Path) -> Iterator[Entry]:
    generate(scratch / "scenes", DemoSettings(train=192, val=1))
    case = Case(scratch / "scenes", image_size=128)
    for name, spins in SPINS.items():
        with patch.dict(os.environ, {"GOMP_SPINCOUNT": spins} if spins else {}, DETLAB_DEVICE="cpu"):
            alone = apart(ours, case).epoch
            with busy_cores():
                beside = apart(ours, case).epoch
        yield Entry(f"busy/{name}/alone", alone, None, UNIT)
        yield Entry(f"busy/{name}/slowdown", beside / alone, None, "×")
