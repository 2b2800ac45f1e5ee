"""One whole epoch, with loading, beside stock Ultralytics: same images, recipe, device and threads.

Every timing has a process of its own, and follows two untimed steps, in which any compiling is done.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import SAMPLES, Entry
from benchmarks.stock import read_hashed, stock_trainer, yolo_copy
from detlab.study import devices
from detlab.study.schema import Job, Run, Student
from detlab.study.train import TrainSettings

WARM_STEPS = 2
UNIT = "s/epoch"


class Case(NamedTuple):
    model: str
    teacher: str | None = None
    data: str = "visdrone"
    image_size: int = 640


GOALS = {"yolo11n": Case("yolo11n"), "yolov8n-p2": Case("yolov8n-p2"), "distill": Case("yolo11n", "yolo11m")}


class Timing(NamedTuple):
    warm_up: float
    epoch: float


def apart(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments, **keywords).result()


def clock() -> float:
    import torch

    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def ours(case: Case, **changes: Any) -> Timing:
    from detlab.models.build import build
    from detlab.train.progress import Progress
    from detlab.train.trainer import Trainer

    dataset = read_hashed(SAMPLES / case.data)
    recipe = TrainSettings(image_size=case.image_size, **changes)
    run, teacher = Run(model=case.model, train=recipe), None
    if case.teacher:
        run = Student(model=case.model, train=recipe, teacher="teacher", distill={"method": "feature", "maps": "neck"})
        teacher = build(Run(model=case.teacher).architecture, len(dataset.classes))
    detector = build(run.architecture, len(dataset.classes))
    trainer = Trainer(Job(case.model, 0, run), detector, teacher, dataset, SAMPLES / case.data)
    list(trainer.loader.epoch(0))  # Fills the image cache, as a study's first epoch does.
    started, batches = clock(), trainer.loader.epoch(0)
    for step in range(WARM_STEPS):
        trainer.run_step(step, batches)
    warm = clock()
    trainer.run_epoch(0, Progress(case.model, 1, trainer.loader.steps, 0))
    return Timing(warm - started, clock() - warm)


def stock(case: Case, scratch: Path, tuned: bool) -> Timing:
    import torch
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils.torch_utils import autocast, unwrap_model

    data = scratch / case.data / "data.yaml"
    if not data.exists():
        yolo_copy(SAMPLES / case.data, data.parent)
    # It turns `compile` off by itself when it distils.
    options: dict[str, Any] = {"cache": "ram", "compile": True, "deterministic": False} if tuned else {}
    if case.teacher:
        options["distill_model"] = str(scratch / "teacher.pt")
        torch.save({"model": DetectionModel(f"{case.teacher}.yaml", nc=10), "train_args": {}}, scratch / "teacher.pt")
    trainer = stock_trainer(case.model, data, TrainSettings(image_size=case.image_size), scratch, **options)
    marks = []

    def warm_up(_: Any) -> None:
        if tuned:  # Its own `channels_last` setting is ignored on a CPU.
            trainer.model.to(memory_format=torch.channels_last)
        marks.append(clock())
        trainer._model_train()
        for _, batch in zip(range(WARM_STEPS), trainer.train_loader, strict=False):
            with autocast(trainer.amp, device=trainer.device.type):
                batch = trainer.preprocess_batch(batch)
                unwrapped = unwrap_model(trainer.model)
                loss = unwrapped.loss(batch, trainer.model(batch["img"])) if trainer.args.compile else unwrapped(batch)
            loss[0].sum().backward()
        marks.append(clock())

    def stop(_: Any) -> None:
        marks.append(clock())
        raise StopIteration

    trainer.add_callback("on_train_start", warm_up)
    trainer.add_callback("on_train_epoch_end", stop)
    try:
        trainer.train()
    except StopIteration:
        return Timing(marks[1] - marks[0], marks[2] - marks[1])
    raise AssertionError("Ultralytics finished no epoch")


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
