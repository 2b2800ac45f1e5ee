"""Everything that a report is made from. None of it needs the images or torch."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from detlab.data.record import Dataset
from detlab.deploy.benchmark.result import ExportResult
from detlab.files import read_json
from detlab.models.model_card import GRADIENTS, HISTORY, Origin
from detlab.report.results import Missing
from detlab.score.error_analysis import DIAGNOSIS, Diagnosis
from detlab.score.protocols import default_protocol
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

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """Empty for a teacher that came as a checkpoint."""
        return read_json(self.model / HISTORY) if (self.model / HISTORY).is_file() else []

    @cached_property
    def gradients(self) -> dict[str, float | None]:
        return read_json(self.model / GRADIENTS) if (self.model / GRADIENTS).is_file() else {}

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis.model_validate_json((self.scores / DIAGNOSIS).read_bytes())


@dataclass(frozen=True)
class Curated:
    dataset: Dataset
    fingerprint: str
    folder: Path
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

    @property
    def protocol(self) -> Protocol:
        format = self.data.dataset.format if self.data else self.study.data.source
        return self.study.evaluate.protocol or default_protocol(format)

    @property
    def classes(self) -> list[str]:
        return self.data.dataset.classes if self.data else []

    def models_of(self, name: str) -> list[Scored]:
        return [model for model in self.scored if model.result.name == name]

    def missing_of(self, name: str) -> list[Missing]:
        return [gap for gap in self.missing if gap.name == name]
