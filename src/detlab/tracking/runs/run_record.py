"""What one MLflow run should hold, as a plain value."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from detlab.files import value_digest
from detlab.models.model_card import Origin
from detlab.study.schema import Job


class RunRecord(BaseModel):
    experiment: str
    name: str
    identity: str
    """For a training, its `origin.key`: the same in every lab, on every machine and under any name."""
    weights: Path | None = None
    """A finished training's. One that is repeated on other hardware can give other weights, and is another run."""
    settings: dict[str, str] = {}
    tags: dict[str, str] = {}
    history: list[dict[str, float | None]] = []
    """One row for each epoch."""
    metrics: dict[str, float] = {}
    artifacts: dict[str, Path] = {}
    """Each file or folder, by its path among the run's artifacts."""
    made_from: list[Any] = []
    """Whatever changes when an artifact does. Hashing every model itself would slow an idle `dvc repro`."""

    @classmethod
    def of_training(cls, experiment: str, job: Job, origin: Origin) -> "RunRecord":
        tags = {
            "detlab.run": job.name,
            "detlab.dataset": origin.data,
            "detlab.code": origin.code,
            "detlab.teacher": job.teacher,
            "detlab.hardware": origin.hardware,
            "detlab.precision": origin.precision,
            "mlflow.source.name": "detlab",
            "mlflow.source.git.commit": origin.commit,
            **{f"version.{package}": version for package, version in origin.versions.items()},
        }
        return cls(
            experiment=experiment,
            name=f"{job.name}-{job.seed}",
            identity=origin.key,
            settings=dict(flatten(origin.settings | {"seed": job.seed})),
            tags={key: value for key, value in tags.items() if value},
        )

    @property
    def digest(self) -> str:
        """The hash of the contents, wherever the files are."""
        return value_digest([self.model_dump(exclude={"artifacts", "weights"}), sorted(self.artifacts)])


def flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)
