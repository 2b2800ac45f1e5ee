"""The largest input at which a model meets a latency on this machine. That needs no training."""

import math
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from detlab.data.record import Dataset
from detlab.deploy.benchmark.measure import Steps, export_and_measure
from detlab.deploy.benchmark.result import ExportResult
from detlab.errors import InputError
from detlab.models import stored
from detlab.models.build import build
from detlab.models.model_card import ModelCard
from detlab.project.custom.survey import Survey
from detlab.report.limits import gated_latency
from detlab.study.schema import Run, Study
from detlab.study.targets import InputSize, Precision, Target

MARGIN = 0.85
"""A trained model finds boxes, which NMS then has to sort, and timings vary."""
SMALLEST = 64
_USUAL_TAIL = 1.15
"""An untrained model does the same work on every image. A p95 further above its median only shows a busy moment."""
_QUICK = {"calibration_images": 4}
"""INT8's ranges do not change its speed."""


@dataclass(frozen=True)
class Stopwatch:
    """Times models on one target, by the figure that the study's `registry` limits."""

    study: Study
    target: Target
    dataset: Dataset
    images: Path
    root: Path

    def shaped(self, size: int, precision: Precision) -> Target:
        """The target, with the smallest input that holds the images at this size."""
        width, height = Survey.of(self.dataset).frame(size)
        shape = InputSize(width=width, height=height)
        return self.target.model_copy(update={"input": shape, "precision": precision, "runs": {}})

    def measure(self, model: Path, target: Target, steps: Steps) -> ExportResult:
        """As the `export` and `benchmark` stages would measure a stored model."""
        with tempfile.TemporaryDirectory() as scratch:
            return export_and_measure(
                model, target, self.dataset, self.images, Path(scratch), self.study.evaluate, steps
            )

    def time(self, model: Path, target: Target, most_over_median: float = math.inf) -> float:
        """In milliseconds, from one timing."""
        result = self.measure(model, target, "time")
        if (took := gated_latency(result, self.study.registry)) is None:
            raise InputError(" ".join(result.problems))
        return min(took, most_over_median * (result.end_to_end_p50_ms or took))

    def untrained(self, run: Run, precision: Precision) -> float:
        classes, size = self.dataset.classes, run.train.image_size
        card = ModelCard(
            architecture=run.architecture, classes=classes, class_ids=self.dataset.class_ids, image_size=size
        )
        target = self.shaped(size, precision).model_copy(update=_QUICK)
        with tempfile.TemporaryDirectory() as scratch:
            stored.save(
                model := Path(scratch, "model"), build(run.architecture, len(classes), self.root), card, self.root
            )
            took = self.time(model, target, _USUAL_TAIL)
        print(f"{run.model} takes {took:.1f} ms at {size} pixels in {precision}", file=sys.stderr)
        return took

    def largest_size(
        self, run_at: Callable[[int], Run], sizes: Sequence[int], precision: Precision, limit_ms: float
    ) -> tuple[int, float]:
        """The largest of `sizes` that meets the limit, and its latency. `run_at` gives the model for a size."""
        size = max(sizes)
        while (took := self.untrained(run := run_at(size), precision)) > MARGIN * limit_ms:
            if size == min(sizes):
                raise InputError(f"--latency {limit_ms:g}: {run.model} takes {took:.1f} ms here even at {size} pixels.")
            guess = size * math.sqrt(MARGIN * limit_ms / took)
            size = min((each for each in sizes if each < size), key=lambda each: abs(each - guess))
        return size, took
