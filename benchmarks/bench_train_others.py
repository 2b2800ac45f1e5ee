"""Epochs that the trainer was not tuned on, uncompiled: other data, a small size and the papers' models."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import Entry
from benchmarks.bench_train import UNIT, Case, apart, ours, stock

WITH_PEER = {"coco": Case("yolo11n", data="coco"), "160-pixels": Case("yolo11n", image_size=160)}
WITHOUT_PEER = {"yolo-ds-n": Case("yolo-ds-n"), "yolo-dos-320-pixels": Case("yolo-dos", image_size=320)}


def run(scratch: Path) -> Iterator[Entry]:
    for name, case in (WITH_PEER | WITHOUT_PEER).items():
        peer = apart(stock, case, scratch, tuned=False).epoch if name in WITH_PEER else None
        yield Entry(f"train/{name}/uncompiled", apart(ours, case, compile=False).epoch, peer, UNIT)
