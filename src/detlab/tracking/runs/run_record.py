"""What one MLflow run should hold, as a plain value."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from detlab.files import value_digest
from detlab.models.model_card import Origin


class RunRecord(BaseModel):
    experiment: str
    name: str
    identity: str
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
    def of_training(cls, experiment: str, name: str, seed: int, origin: Origin) -> "RunRecord":
        tags = {
            "detlab.run": name,
            "detlab.dataset": origin.data,
            "detlab.code": origin.code,
            "detlab.teacher": origin.teacher,
            "detlab.hardware": origin.hardware,
            "detlab.precision": origin.precision,
            "mlflow.source.name": "detlab",
            "mlflow.source.git.commit": origin.commit,
            **{f"version.{package}": version for package, version in origin.versions.items()},
        }
        return cls(
            experiment=experiment,
            name=f"{name}-{seed}",
            identity=f"{name}-{seed}:{origin.key}",
            settings=dict(_flatten(origin.settings | {"run": name, "seed": seed})),
            tags={key: value for key, value in tags.items() if value},
        )

    @property
    def digest(self) -> str:
        """The hash of the contents, wherever the files lie."""
        return value_digest([self.model_dump(exclude={"artifacts"}), sorted(self.artifacts)])


def _flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)
