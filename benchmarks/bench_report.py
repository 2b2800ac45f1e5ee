"""`detlab report` on 150 simulated models and 548 images: the YOLO-DoS preset, with its audit, at four seeds."""

import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks import Entry, simulation
from detlab.study.lab import Lab
from detlab.study.reading import read_study


def run(scratch: Path) -> Iterator[Entry]:
    detlab, lab = [sys.executable, "-m", "detlab"], Lab(scratch / "lab")
    settings = ["data.source=demo", "data.demo.val=548", "seeds=[0,1,2,3]"]
    settings += [f"teachers.yolo11{x}2={{model: yolo11{x}}}" for x in "sml"]
    subprocess.run([*detlab, "init", lab.root, "--study=yolo-dos", *(f"--set={each}" for each in settings)], check=True)
    study = read_study(lab.params)
    simulation.curate(lab, study)
    simulation.finish(lab, study, lambda job: 0.06 + zlib.crc32(job.name.encode()) % 40 / 1000)
    start = time.perf_counter()
    subprocess.run([*detlab, "report"], cwd=lab.root, check=True)
    yield Entry(f"report, {len(study.jobs)} simulated models, 548 images", time.perf_counter() - start, None, "s")
