"""Each command from start to exit, as a person calls it, on a small input and on a large one."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import SAMPLES, Entry, simulation
from benchmarks.bench_score import write_visdrone
from benchmarks.bench_study import ENVIRONMENT, timed
from detlab.study.lab import Lab
from detlab.study.reading import read_study

IMAGES = {"small": 10, "large": 1000}
ONE_RUN = [
    *("teachers={}", "students={}", "tables={}", "exports=[yolo11n]", "seeds=[0]", "train.epochs=1"),
    *("data.subset={images: 16, val_images: 8}", "targets={cpu: {runtime: onnxruntime}}", "train.image_size=320"),
]
MODEL, EXPORT = "runs/models/yolo11n-0", "runs/exports/yolo11n-0/onnx-fp32/model.onnx"


def _each(size: str, folder: Path, *commands: str) -> Iterator[Entry]:
    for command in commands:
        yield Entry(f"commands/{size}/{command}", timed(command.split(), folder), None, "s")


def _init(folder: Path, *arguments: object) -> Entry:
    seconds = timed(["detlab", "init", str(folder), *map(str, arguments)], folder.parent)
    return Entry(f"commands/{folder.name}/detlab init", seconds, None, "s")


def _misspelt(lab: Lab) -> Entry:
    lab.params.write_text(lab.params.read_text().replace("epochs", "epocs"))
    start = time.perf_counter()
    assert subprocess.run(["detlab", "plan"], cwd=lab.root, env=ENVIRONMENT, capture_output=True).returncode == 2
    return Entry(f"commands/{lab.root.name}/detlab plan, misspelt", time.perf_counter() - start, None, "s")


def run(scratch: Path) -> Iterator[Entry]:
    small, large = Lab(scratch / "small"), Lab(scratch / "large")
    yield _init(small.root, "--study=demo", "--data", SAMPLES / "visdrone", *(f"--set={each}" for each in ONE_RUN))
    timed(["dvc", "repro"], small.root)
    plain = ("--help", "doctor", "plan", "run", "report", "review", "promote", "bundle", "model yolo11n")
    yield from _each("small", small.root, "dvc repro", *(f"detlab {each}" for each in plain))
    for size, count in IMAGES.items():
        write_visdrone(scratch / str(count), count)
        truth = f"../{count}/truth"
        yield from _each(
            size,
            small.root,
            f"detlab inspect {truth}",
            f"detlab score --truth {truth} --detections ../{count}/detections",
            *(f"detlab predict {model} {truth} --out found" for model in (MODEL, EXPORT, "@champion")),
        )
    yield from _each("small", small.root, "detlab grid train.lr=0.1,0.2 --base yolo11n --table rates")
    yield _misspelt(small)

    yield _init(large.root, "--study=yolo-dos", "--set=data.source=demo", "--set=seeds=[0,1,2,3,4,5,6,7]")
    study = read_study(large.params)
    timed(["dvc", "repro", "curate"], large.root)
    simulation.finish(large, study, lambda job: 0.1)
    timed(["dvc", "repro", "--single-item", "resolve"], large.root)
    timed(["dvc", "commit", "--force", "teacher", "train", "distill"], large.root)
    rates = ",".join(str(step / 1000) for step in range(1, 201))
    yield from _each(
        "large", large.root, "dvc repro train distill", "detlab plan", "detlab report", "detlab model yolo11x"
    )
    seconds = timed(["detlab", "grid", f"train.lr={rates}", "--base=dos", "--table=rates"], large.root)
    yield Entry("commands/large/detlab grid", seconds, None, "s")
    yield _misspelt(large)
