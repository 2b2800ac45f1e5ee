"""The largest input at which a model meets a latency on this machine's CPU. That needs no training."""

import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from detlab.data.record import Dataset
from detlab.deploy.benchmark.latency import time_file
from detlab.deploy.export.exporter import Exporter
from detlab.deploy.runtimes import form_of
from detlab.deploy.runtimes.base import Options
from detlab.errors import InputError
from detlab.models import stored
from detlab.models.build import build
from detlab.models.model_card import ModelCard
from detlab.project.custom.survey import Survey
from detlab.study import machine
from detlab.study.evaluate import EvaluateSettings
from detlab.study.schema import Run
from detlab.study.targets import InputSize, Target, Timing

MARGIN = 0.85
"""A trained model finds boxes, which NMS then has to sort, and timings vary."""
_SMALLEST = 64


def _latency(run: Run, size: int, dataset: Dataset, images: Path) -> float:
    """The p95 from image to boxes, in milliseconds."""
    width, height = Survey.of(dataset).frame(size)
    form = form_of(Target(runtime="onnxruntime", input=InputSize(width=width, height=height)))
    files, settings = [images / file for file in dataset.splits["val"].files], EvaluateSettings()
    card = ModelCard(
        architecture=run.architecture, classes=dataset.classes, class_ids=dataset.class_ids, image_size=size
    )
    with tempfile.TemporaryDirectory() as scratch:
        stored.save(model := Path(scratch, "model"), build(run.architecture, len(dataset.classes)), card)
        file, _ = Exporter(model, files, settings).write(form, Path(scratch, "export"))
        timed = time_file(file, Options("cpu", machine.threads()), files, Timing(runs=40), settings)
    return timed.timings[0].end_to_end.p95_ms


def largest_size(run_at: Callable[[int], Run], size: int, limit_ms: float, dataset: Dataset, images: Path) -> int:
    """`size`, or less. `run_at` gives the model that the study would use at a size."""
    while True:
        run = run_at(size)
        took = _latency(run, size, dataset, images)
        print(f"{run.model} takes {took:.1f} ms at {size} pixels", file=sys.stderr)
        if took <= MARGIN * limit_ms:
            return size
        if size == _SMALLEST:
            raise InputError(f"--latency {limit_ms:g}: {run.model} takes {took:.1f} ms here even at {size} pixels.")
        size = max(_SMALLEST, min(size - 32, round(size * math.sqrt(MARGIN * limit_ms / took) / 32) * 32))
