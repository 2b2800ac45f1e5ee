"""What is known about a registered version. It is stored with the version, and outlives the lab's files."""

import hashlib
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from detlab.data.classes import class_key
from detlab.data.curation.data_card import DataCard
from detlab.data.record import Dataset
from detlab.deploy.benchmark.result import ExportResult
from detlab.files import file_digest, value_digest
from detlab.models.model_card import WEIGHTS, ModelCard
from detlab.report.limits import largest_size
from detlab.score.result import SCORER_VERSION, RunResult
from detlab.study.evaluate import EvaluateSettings
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study


class Accuracy(BaseModel):
    """In percent; None where the images hold nothing to find."""

    AP: float | None
    AP50: float | None
    APs: float | None
    per_class: dict[str, float | None]


class Leak(BaseModel):
    """Training images that curation found to be copies of validation images, or close to them."""

    title: str
    images: int
    trained_on: bool
    example: str


class VersionRecord(BaseModel):
    format: Literal[1] = 1
    identity: str
    """See `model_identity`."""
    run: str
    seed: int
    validation: str
    """The `validation_digest` that `accuracy` holds for."""
    accuracy: Accuracy
    parameters: int
    weights_mb: float
    exports: list[ExportResult]
    classes: list[str] | None = None
    """The model's own. Release 0.1.0 did not record them: use `class_names`."""
    leaks: list[Leak] = []

    @classmethod
    def of(cls, lab: Lab, study: Study, job: Job, exports: list[ExportResult]) -> Self:
        """The record of a job that the lab has trained and scored."""
        folder, scores = lab.model(job), RunResult.read(lab.scores / job.label)
        leaks = [
            Leak(title=one.title, images=one.count, trained_on=one.action != "dropped", example=one.examples[0])
            for one in DataCard.read(lab.curated).findings
            if one.split == "train" and one.kind.endswith("-val")
        ]
        return cls(
            identity=model_identity(folder),
            run=job.name,
            seed=job.seed,
            validation=validation_digest(Dataset.load(lab.record), study.evaluate),
            accuracy=Accuracy(AP=scores.AP, AP50=scores.AP50, APs=scores.APs, per_class=scores.per_class),
            parameters=scores.parameters_deployed,
            weights_mb=(folder / WEIGHTS).stat().st_size / 1e6,
            exports=exports,
            classes=ModelCard.read(folder).classes,
            leaks=leaks,
        )

    @property
    def class_names(self) -> list[str]:
        return self.classes or list(self.accuracy.per_class)

    @property
    def size_mb(self) -> float:
        return largest_size(self.exports, self.weights_mb)

    def export(self, target: str) -> ExportResult | None:
        return next((row for row in self.exports if row.target == target), None)


def model_identity(folder: Path) -> str:
    """The hash of a stored model's weights, classes and input size. No run's name and no source code is part of it."""
    card = ModelCard.read(folder)
    return value_digest([file_digest(folder / WEIGHTS), [class_key(name) for name in card.classes], card.image_size])


def validation_digest(dataset: Dataset, settings: EvaluateSettings) -> str:
    """Two scores can be compared only if this is the same: the images, their labels, and how they were scored."""
    split = dataset.splits["val"]
    ground_truth = hashlib.sha256()
    for column in (split.starts, split.boxes, split.labels, split.ignored, split.areas):
        ground_truth.update(column.tobytes())
    data = [dataset.format, dataset.classes, split.digests, ground_truth.hexdigest()]
    return value_digest([data, settings.scoring(), SCORER_VERSION])
