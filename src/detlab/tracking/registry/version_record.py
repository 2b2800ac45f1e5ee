"""What is known about a candidate. It is stored with its registered version, and outlives the lab's files."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

import detlab.score
from detlab.data.record import Dataset
from detlab.deploy.benchmark.result import ExportResult
from detlab.files import path_digest, value_digest
from detlab.study.evaluate import EvaluateSettings


class Accuracy(BaseModel):
    """In percent; None where the images hold nothing to find."""

    AP: float | None
    AP50: float | None
    APs: float | None
    per_class: dict[str, float | None]


class VersionRecord(BaseModel):
    format: Literal[1] = 1
    identity: str
    """The hash of the training's inputs and of the weights that came of it."""
    run: str
    seed: int
    validation: str
    """The `validation_digest` that `accuracy` holds for."""
    accuracy: Accuracy
    parameters: int
    weights_mb: float
    exports: list[ExportResult]

    @property
    def size_mb(self) -> float:
        return max((row.size_mb for row in self.exports if row.size_mb), default=self.weights_mb)

    def export(self, target: str) -> ExportResult | None:
        return next((row for row in self.exports if row.target == target), None)

    def latency_ms(self, target: str) -> float | None:
        return row.p50_ms if (row := self.export(target)) else None


def validation_digest(dataset: Dataset, settings: EvaluateSettings) -> str:
    """Two scores can be compared only if this is the same: the images, their truth, and how they were scored."""
    split = dataset.splits["val"]
    truth = hashlib.sha256()
    for column in (split.starts, split.boxes, split.labels, split.ignored, split.areas):
        truth.update(column.tobytes())
    scorer = path_digest(Path(detlab.score.__file__).parent)
    how = settings.model_dump(mode="json", exclude={"test"})
    return value_digest([dataset.format, dataset.classes, split.digests, truth.hexdigest(), how, scorer])
