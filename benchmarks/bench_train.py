"""One whole epoch, with loading, beside stock Ultralytics. `detlab.selftest.epoch_time` says how it is timed."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import SAMPLES, Entry
from detlab.selftest.epoch_time import Case, apart, ours, stock
from detlab.study import devices

UNIT = "s/epoch"
VISDRONE = SAMPLES / "visdrone"
GOALS = {
    "yolo11n": Case(VISDRONE),
    "yolov8n-p2": Case(VISDRONE, "yolov8n-p2"),
    "distill": Case(VISDRONE, teacher="yolo11m"),
}


def run(scratch: Path) -> Iterator[Entry]:
    on_gpu = devices.torch_device() != "cpu"
    for name, case in GOALS.items():
        own = apart(ours, case, compile=on_gpu)  # The sample is too small for a GPU to compile unasked.
        default, tuned = (apart(stock, case, scratch, tuned) for tuned in (False, True))
        yield Entry(f"train/{name}/default", own.epoch, default.epoch, UNIT)
        yield Entry(f"train/{name}/tuned", own.epoch, tuned.epoch, UNIT)
        yield Entry(f"train/{name}/warm-up", own.warm_up, tuned.warm_up, "s")
        yield Entry(f"train/{name}/fp32", apart(ours, case, compile=False, precision="fp32").epoch, default.epoch, UNIT)
        if name == "yolo11n":
            compiled = apart(ours, case, compile=True, precision="fp32")
            yield Entry(f"train/{name}/fp32-compiled", compiled.epoch, default.epoch, UNIT)
            yield Entry(f"train/{name}/fp32-compiling", compiled.warm_up, tuned.warm_up, "s")
