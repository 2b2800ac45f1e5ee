"""Everything that a report is made from. None of it needs the images or torch."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from detlab.data.record import Dataset
from detlab.deploy.benchmark.result import ExportResult
from detlab.files import read_json
from detlab.models.model_card import GRADIENTS, HISTORY, WEIGHTS, Origin
from detlab.report.results import Missing
from detlab.report.search_record import SearchRecord
from detlab.score.error_analysis import ErrorAnalysis
from detlab.score.examples import ERROR_ANALYSIS
from detlab.score.influence import INFLUENCE, groups_of
from detlab.score.matching import Floats, Indices
from detlab.score.result import RunResult
from detlab.study.evaluate import Protocol
from detlab.study.schema import Study


@dataclass(frozen=True)
class Scored:
    """One model that is trained and scored as the study now asks."""

    result: RunResult
    origin: Origin
    model: Path
    scores: Path

    @property
    def label(self) -> str:
        return f"{self.result.name}, seed {self.result.seed}"

    @property
    def weights_mb(self) -> float:
        return (self.model / WEIGHTS).stat().st_size / 1e6

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """Empty for a teacher that came as a checkpoint."""
        return read_json(self.model / HISTORY) if (self.model / HISTORY).is_file() else []

    @cached_property
    def gradients(self) -> dict[str, float | None]:
        return read_json(self.model / GRADIENTS) if (self.model / GRADIENTS).is_file() else {}

    @cached_property
    def errors(self) -> ErrorAnalysis:
        return ErrorAnalysis.model_validate_json((self.scores / ERROR_ANALYSIS).read_bytes())

    @cached_property
    def influences(self) -> dict[str, Floats]:
        """Under each protocol, every validation image's influence on AP."""
        with np.load(self.scores / INFLUENCE) as stored:
            return dict(stored)


@dataclass(frozen=True)
class Curated:
    dataset: Dataset
    fingerprint: str
    folder: Path
    training_set: str | None
    """The fingerprint of the training images and labels alone."""
    is_current: bool = True
    """False if the data or its settings have changed since it was curated."""


@dataclass(frozen=True)
class Findings:
    study: Study
    data: Curated | None
    scored: list[Scored]
    missing: list[Missing]
    exports: list[ExportResult]
    examples: Path | None
    searches: list[SearchRecord] = field(default_factory=list)

    @property
    def protocol(self) -> Protocol:
        return self.study.evaluate.protocol_for(self.data.dataset.format if self.data else self.study.data.source)

    @property
    def classes(self) -> list[str]:
        return self.data.dataset.classes if self.data else []

    @property
    def is_generated(self) -> bool:
        return self.study.data.source == "demo"

    @property
    def data_name(self) -> str:
        if self.is_generated:
            return " + ".join(["generated demo scenes", *self.study.data.merge])
        return self.study.data.title

    @cached_property
    def flights(self) -> Indices:
        """For each validation image, the number of its flight or video."""
        return groups_of(self.data.dataset.splits["val"], self.study.data.flight) if self.data else np.zeros(0, int)

    def models_of(self, name: str) -> list[Scored]:
        return [model for model in self.scored if model.result.name == name]

    def missing_of(self, name: str) -> list[Missing]:
        return [gap for gap in self.missing if gap.name == name]
