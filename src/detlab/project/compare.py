"""`detlab eval`: scores any models on any dataset, outside a lab, and compares each with the first."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from detlab.data.record import Dataset, Split
from detlab.data.training_set import read_listing
from detlab.deploy.inference.evaluation import evaluate
from detlab.deploy.runtimes import open_runner, runtime_of
from detlab.deploy.runtimes.base import Options
from detlab.errors import InputError
from detlab.files import file_digest
from detlab.loading import check_size, choose_device, locate
from detlab.models.model_card import TRAINED_ON, WEIGHTS
from detlab.score.evaluation import Evaluation
from detlab.score.result import Scores
from detlab.study.evaluate import EvaluateSettings, Protocol
from detlab.study.targets import Timing

TIMING = Timing(runs=30, warmup=5)


class ModelRow(BaseModel):
    """One model's results. Scores are in percent, and None where the model could not be scored."""

    name: str
    AP: float | None
    AP50: float | None
    scores: Scores
    runtime: str
    device: str
    input: tuple[int, int]
    """Width and height."""
    size_mb: float
    p50_ms: float | None = None
    """The network alone, at batch 1."""
    end_to_end_p50_ms: float | None = None
    trained_on_images: int | None
    """How many of the scored images it trained on; None where that is not recorded."""
    notes: list[str]


class EvalResult(BaseModel):
    protocol: Protocol
    images: int
    models: list[ModelRow]
    baseline: str
    """The first model that could be scored."""
    compared_classes: list[str]
    """The classes that all scored models have. The differences are on these."""
    differences: list[dict[str, Any]]
    """Each other model's AP minus the baseline's: `name`, `mean`, `low`, `high`, `verdict` and `obstacle`."""


@dataclass(frozen=True)
class GivenModel:
    """A model that has been found, and not yet opened."""

    name: str
    path: Path
    device: str
    size: tuple[int, int] | None
    trust: bool

    @classmethod
    def find(cls, name: str, device: str | None, size: tuple[int, int] | None, trust: bool) -> "GivenModel":
        path, _ = locate(name)
        return cls(name, path, choose_device(path, device), size, trust)

    def options(self, many: bool) -> Options:
        return Options(self.device, many=many, frame=self.size, trust=self.trust)

    @property
    def size_mb(self) -> float:
        weights = self.path / WEIGHTS if self.path.is_dir() else self.path
        files = [weights, weights.with_suffix(".bin")] if weights.suffix == ".xml" else [weights]
        return sum(file.stat().st_size for file in files) / 1e6


class ModelComparer:
    """Scores models on the split `val` of a dataset whose files lie under `images`.

    >>> models = [GivenModel.find(name, None, None, False) for name in ("old.pt", "bundle")]
    >>> ModelComparer(dataset, images, EvaluateSettings()).compare(models, timed=True).differences
    """

    def __init__(self, dataset: Dataset, images: Path, settings: EvaluateSettings) -> None:
        self.dataset, self.images, self.settings = dataset, images, settings
        self.split: Split = dataset.splits["val"]
        self.files = [images / file for file in self.split.files]

    def compare(self, models: Sequence[GivenModel], timed: bool) -> EvalResult:
        results = [self._score(model) for model in models]
        scored = [(row.name, evaluation) for row, evaluation in results if row.AP is not None]
        if not scored:
            row = results[0][0]
            cause = row.scores.not_scored or "the split has no objects of its classes"
            raise InputError(f"{row.name} cannot be scored: {cause}.")
        if timed:
            for model, (row, _) in zip(models, results, strict=True):
                self._time(model, row)
        missing = {name for _, evaluation in scored for name in evaluation.missing_classes}
        shared = [name for name in self.dataset.classes if name not in missing]
        return EvalResult(
            protocol=self.settings.protocol_for(self.dataset.format),
            images=len(self.split),
            models=[row for row, _ in results],
            baseline=scored[0][0],
            compared_classes=shared,
            differences=self._differences(scored, shared) if len(scored) > 1 else [],
        )

    def _score(self, model: GivenModel) -> tuple[ModelRow, Evaluation]:
        runner = open_runner(model.path, model.options(many=True))
        check_size(model.path, model.size, runner.description.frame)
        try:
            evaluation = evaluate(runner, self.dataset, self.images, self.settings)
        except FloatingPointError as error:
            raise InputError(f"{model.name}: {error} Use an FP32 export, or train the model again.") from None
        scores, seen = evaluation.scores(), self._trained_on(model.path)
        notes = scores.notes
        if seen is None:
            notes.append("Its training images are not recorded, so it may have trained on these images.")
        elif seen:
            notes.append(f"It trained on {seen:,} of these {len(self.split):,} images, so its score is too high.")
        if runner.description.drops_weak_boxes:
            notes.append("Its built-in NMS drops weak boxes (by default under 0.25), which lowers its AP.")
        row = ModelRow(
            name=model.name,
            AP=scores.summary["AP"],
            AP50=scores.summary["AP50"],
            scores=scores,
            runtime=runtime_of(model.path),
            device=model.device,
            input=runner.description.frame,
            size_mb=model.size_mb,
            trained_on_images=seen,
            notes=notes,
        )
        return row, evaluation

    @cached_property
    def _digests(self) -> list[str]:
        return [file_digest(file) for file in self.files]

    def _trained_on(self, model: Path) -> int | None:
        """A stored model lists its training images, and so does the folder of an export or a bundle."""
        listing = (model if model.is_dir() else model.parent) / TRAINED_ON
        # A user's own file that was put beside an export has no part in that list.
        if not listing.is_file() or not (model.is_dir() or (model.stem == "model" and model.suffix != ".pt")):
            return None
        known = read_listing(listing)
        return sum(digest in known for digest in self._digests) if known else None

    def _time(self, model: GivenModel, row: ModelRow) -> None:
        from detlab.deploy.benchmark.latency import time_file

        print(f"Timing {model.name}, once no stage is using its device", file=sys.stderr)
        timing = time_file(model.path, model.options(many=False), self.files, TIMING, self.settings).timings[0]
        row.p50_ms, row.end_to_end_p50_ms = timing.network.p50_ms, timing.end_to_end.p50_ms

    def _differences(self, scored: list[tuple[str, Evaluation]], shared: list[str]) -> list[dict[str, Any]]:
        from detlab.report.statistics import compare_models
        from detlab.score.influence import groups_of, influence

        samples = []
        for _, evaluation in scored:
            own = evaluation.only(shared)
            if (AP := own.scores().summary["AP"]) is None:
                return []
            samples.append((AP, influence(own.truth, own.detections, len(own.classes), own.protocol, own.format)))
        found = compare_models(samples[1:], samples[0], groups_of(self.split))
        return [
            {"name": name, **difference.model_dump(include={"mean", "low", "high", "verdict", "obstacle"})}
            for (name, _), difference in zip(scored[1:], found, strict=True)
        ]
