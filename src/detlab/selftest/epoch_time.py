"""Times one whole epoch, with loading, beside stock Ultralytics: same images, recipe, device and threads.

Every timing has a process of its own, and follows two untimed steps, in which any compiling is done.
"""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from detlab.selftest.stock import read_hashed, stock_trainer, yolo_copy
from detlab.study import devices, machine
from detlab.study.schema import Job, Run, Student
from detlab.study.train import TrainSettings
from detlab.study.workers import fresh_processes

WARM_STEPS = 2


class Case(NamedTuple):
    data: Path
    model: str = "yolo11n"
    teacher: str | None = None
    image_size: int = 640


class Timing(NamedTuple):
    warm_up: float
    epoch: float


def apart(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call a function in a new process."""
    with fresh_processes(1, machine.threads()) as process:
        return process.submit(function, *arguments, **keywords).result()


def clock() -> float:
    import torch

    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def ours(case: Case, **changes: Any) -> Timing:
    """detlab's epoch. `changes` are settings under `train`."""
    from detlab.models.build import build
    from detlab.train.progress import Progress
    from detlab.train.trainer import Trainer

    dataset = read_hashed(case.data)
    recipe = TrainSettings(image_size=case.image_size, **changes)
    run, teacher = Run(model=case.model, train=recipe), None
    if case.teacher:
        run = Student(
            model=case.model, train=recipe, teacher="teacher", distill={"method": "feature", "normalize": False}
        )
        teacher = build(Run(model=case.teacher).architecture, len(dataset.classes))
    detector = build(run.architecture, len(dataset.classes))
    trainer = Trainer(Job(case.model, 0, run), detector, teacher, dataset, case.data)
    deque(trainer.loader.epoch(0), 0)  # Fills the image cache, as a study's first epoch does.
    started, batches = clock(), trainer.loader.epoch(0)
    for step in range(WARM_STEPS):
        trainer.run_step(step, batches)
    warm = clock()
    trainer.run_epoch(0, Progress(case.model, 1, trainer.loader.steps, 0))
    timing = Timing(warm - started, clock() - warm)
    trainer.loader.close()
    return timing


def stock(case: Case, scratch: Path, tuned: bool) -> Timing:
    """Ultralytics' epoch: by default, or `tuned` with its RAM cache, channels-last and `compile`."""
    import torch
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils.torch_utils import autocast, unwrap_model

    data = scratch / f"yolo-{case.data.name}" / "data.yaml"
    if not data.exists():
        yolo_copy(case.data, data.parent)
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


def check(scratch: Path) -> str:
    """YOLO11n at 640 pixels, with each trainer's defaults."""
    from detlab.selftest.scenes import scenes

    count = 48 if devices.torch_device() == "cpu" else 640
    case = Case(scenes(scratch, train=count, val=2, size=640)[1])
    own, peer = apart(ours, case).epoch, apart(stock, case, scratch, tuned=False).epoch
    return f"an epoch of {count} images took {own:.1f} s, against {peer:.1f} s in Ultralytics ({peer / own:.1f}×)"
