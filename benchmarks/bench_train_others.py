"""Epochs that the trainer was not tuned on, uncompiled: other data, a small size and the papers' models."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import SAMPLES, Entry
from benchmarks.bench_train import UNIT, VISDRONE
from detlab.selftest.epoch_time import Case, apart, ours, stock

WITH_PEER = {"coco": Case(SAMPLES / "coco"), "160-pixels": Case(VISDRONE, image_size=160)}
WITHOUT_PEER = {
    "yolo-ds-n": Case(VISDRONE, "yolo-ds-n"),
    "yolo-dos-320-pixels": Case(VISDRONE, "yolo-dos", image_size=320),
}


def run(scratch: Path) -> Iterator[Entry]:
    for name, case in (WITH_PEER | WITHOUT_PEER).items():
        peer = apart(stock, case, scratch, tuned=False).epoch if name in WITH_PEER else None
        yield Entry(f"train/{name}/uncompiled", apart(ours, case, compile=False).epoch, peer, UNIT)
