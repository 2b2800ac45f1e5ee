"""Time to stock Ultralytics' final AP, for the study that `detlab init` writes. `DATASETS=bccd` runs one dataset.

Stock is YOLO11n on every core, with its defaults and with small-data settings; the one with the higher AP is the peer.
`STOCK=small-data` trains only that one.
Each time is for one run at one seed, from the command's start to the stored model, with a cold image cache.
"""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import SAMPLES, Entry
from benchmarks.bench_study import timed
from detlab.project.custom.choices import EXPORT_SECONDS, OTHER_STAGES_SECONDS, USED_SHARE
from detlab.selftest.stock import read_hashed, stock_trainer, yolo_copy
from detlab.study import devices, machine
from detlab.study.evaluate import EvaluateSettings
from detlab.study.train import TrainSettings
from detlab.study.workers import fresh_processes

SIZES = {"bccd": 256, "aquarium": 256, "visdrone": 640}
STOCK = {
    "small-data": {"optimizer": "AdamW", "lr0": 0.002, "momentum": 0.9, "nbs": 16, "warmup_bias_lr": 0, "mosaic": 0.5},
    "defaults": {"optimizer": "auto"},
}
IMAGENET, SCRATCH = (1 / 12, 1 / 4, 1), (1 / 4, 1)
"""The shares of stock's time that are tried in turn, until the goal is met. A study can overrun its share a little."""
MARGINS = {"bccd": 1.0, "aquarium": 1.5, "visdrone": 1.5}
"""The multiple of stock's AP that the pretrained model is to reach within stock's time."""


def _train_stock(data: Path, size: int, project: Path, settings: dict[str, Any]) -> Path:
    length = {"time": 0.5} if size == 640 else {}
    recipe = TrainSettings(image_size=size)
    trainer = stock_trainer("yolo11n", data, recipe, project, cache="ram", **settings, **length)
    trainer.final_eval = lambda: None  # Scoring is in neither side's time.
    trainer.train()
    return trainer.last


def _scores(model: Path, source: Path, size: int) -> dict[str, float]:
    from detlab.deploy.inference.evaluation import evaluate
    from detlab.deploy.runtimes import open_runner
    from detlab.deploy.runtimes.base import Options

    dataset = read_hashed(source)
    runner = open_runner(model, Options(devices.torch_device(), many=True, frame=(size, size)))
    held_out = {name: split for name, split in dataset.splits.items() if name != "train"}
    settings = EvaluateSettings()
    return {
        name: evaluate(runner, dataset, source, settings, split).scores().summary["AP"]
        for name, split in held_out.items()
    }


def _ours(source: Path, size: int, start: str, seconds: float, folder: Path) -> tuple[float, dict[str, float]]:
    """The study is written for the time that is left once the data has been curated."""
    lab, cache = folder / "lab", {machine.CACHE.name: str(folder / "cache")}
    folder.mkdir()
    study = ["--data", str(source), f"--start={start}", "--set=seeds=[0]", f"--set=train.image_size={size}"]
    timed(["detlab", "init", str(lab), *study], folder)
    took = timed(["dvc", "repro", "curate"], lab, **cache)
    hours = (seconds - took + OTHER_STAGES_SECONDS + EXPORT_SECONDS) / USED_SHARE / 3600
    timed(["detlab", "use", "custom", *study, f"--hours={hours}"], lab)
    took += timed(["dvc", "repro", "train"], lab, **cache)
    print((lab / "params.yaml").read_text(), file=sys.stderr)
    return took, _scores(next((lab / "runs/models").iterdir()), source, size)


def _accuracy(name: str, scores: dict[str, float]) -> Iterator[Entry]:
    return (Entry(f"{name}/{split}", ap, None, "AP") for split, ap in scores.items())


def _dataset(name: str, scratch: Path) -> Iterator[Entry]:
    source, size, place = SAMPLES / name, SIZES[name], f"learn/{name}"
    data, coco = yolo_copy(source, scratch / "yolo"), machine.cache_folder() / "weights/yolo11n.pt"
    pretrained = {"coco": {"model": str(shutil.copy(coco, scratch)), "optimizer": "auto"}} if coco.is_file() else {}
    stock = {}
    peers = {kind: STOCK[kind] for kind in os.environ.get("STOCK", " ".join(STOCK)).split()}
    for kind, settings in (peers | pretrained).items():
        started = time.perf_counter()
        with fresh_processes(1, machine.threads()) as process:
            weights = process.submit(_train_stock, data, size, scratch / kind, settings).result()
        stock[kind] = time.perf_counter() - started, _scores(weights, source, size)
        yield Entry(f"{place}/stock-{kind}", stock[kind][0], None, "s")
        yield from _accuracy(f"{place}/stock-{kind}", stock[kind][1])
    seconds, goal = max((stock[kind] for kind in peers), key=lambda each: each[1]["val"])
    for start, (shares, margin) in {"imagenet": (IMAGENET, MARGINS[name]), "scratch": (SCRATCH, 1)}.items():
        reached = False
        for share in shares:
            took, scores = _ours(source, size, start, share * seconds, scratch / f"{start}-{share:.2f}")
            entry = f"{place}/{start}/" + ("equal-time" if share == 1 else f"at-{share:.2f}")
            yield Entry(entry, took, None, "s")
            yield from _accuracy(entry, scores)
            if not reached and (reached := scores["val"] >= goal["val"]):
                yield Entry(f"{place}/{start}", took, seconds, "s")
            if scores["val"] >= margin * goal["val"]:
                break


def run(scratch: Path) -> Iterator[Entry]:
    for name in os.environ.get("DATASETS", " ".join(SIZES)).split():
        (scratch / name).mkdir()
        yield from _dataset(name, scratch / name)
