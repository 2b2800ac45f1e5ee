"""The training loader alone, on real images at 640 with mosaic, beside stock Ultralytics' with its RAM cache.

Both deliver batches of 16 to the training process. Ultralytics' workers also change the colours, which detlab does on
the device. detlab's also list the anchors inside each box, which Ultralytics does on the device.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import Entry
from benchmarks.bench_train import VISDRONE
from detlab.selftest.epoch_time import apart
from detlab.selftest.stock import read_hashed, yolo_copy
from detlab.study.train import TrainSettings

RECIPE = TrainSettings()
REPEATS, EPOCHS = 4, 3
"""An epoch has each of the sample's images four times, since a real one is far longer than the workers' head start."""


def _milliseconds_an_image(epoch: Callable[[int], Iterable[Any]]) -> float:
    """The median of three epochs, after one that fills the caches."""
    times = []
    for number in range(1 + EPOCHS):
        started, batches = time.perf_counter(), sum(1 for _ in epoch(number))
        times.append(1000 * (time.perf_counter() - started) / (batches * RECIPE.batch))
    return median(times[1:])


def ours(workers: int) -> float:
    import torch

    from detlab.data.cache import ImageCache
    from detlab.train.hardware import Hardware
    from detlab.train.loader import Loader
    from detlab.train.losses.assigner import Grid

    split = read_hashed(VISDRONE).splits["train"]
    images = ImageCache(split.select([*range(len(split))] * REPEATS), VISDRONE, (640, 640))
    loader = Loader(
        images, RECIPE, 0, Grid((8, 16, 32), 640, 640), Hardware(torch.device("cpu"), "fp32", False, workers)
    )
    return _milliseconds_an_image(loader.epoch)


def stock(workers: int, data: Path) -> float:
    from ultralytics.cfg import get_cfg
    from ultralytics.data.build import build_dataloader, build_yolo_dataset

    names = dict(enumerate(read_hashed(VISDRONE).classes))
    settings = get_cfg(overrides={"cache": "ram", "imgsz": RECIPE.image_size})
    images = build_yolo_dataset(settings, str(data / "images/train"), RECIPE.batch, {"names": names, "nc": len(names)})
    loader = build_dataloader(images, RECIPE.batch, workers, pin_memory=False)
    return _milliseconds_an_image(lambda _: (batch for _ in range(REPEATS) for batch in loader))


def run(scratch: Path) -> Iterator[Entry]:
    data, own = yolo_copy(VISDRONE, scratch / "yolo").parent, {}
    for name, workers in {"1-worker": 1, "2-workers": 2}.items():
        own[workers], peer = apart(ours, workers), apart(stock, workers, data)
        yield Entry(f"loader/{name}", own[workers], peer, "ms/image")
        yield Entry(f"loader/{name}/detlab", 1000 / own[workers], None, "images/s")
        yield Entry(f"loader/{name}/ultralytics", 1000 / peer, None, "images/s")
    yield Entry("loader/2-workers-against-1", own[2], own[1], "ms/image")
