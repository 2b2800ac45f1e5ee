"""What scoring gives, and what `evaluate` stores for each model. Every score is in percent. Light to import."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from detlab.errors import InputError
from detlab.files import write_json
from detlab.study.evaluate import Protocol

SCORES = "scores.json"
DETECTIONS = "detections.npz"
"""The four columns of `Detections`, on the validation split."""


class Scores(BaseModel):
    """One protocol's figures. None stands where the truth has nothing to find."""

    summary: dict[str, float | None]
    per_class: dict[str, float | None]
    """Each class's AP."""


class RunResult(BaseModel):
    format: Literal[1] = 1
    key: str
    """The hash of the weights, the data, the settings and the code that gave these scores."""
    name: str
    seed: int
    teacher: str | None
    protocol: Protocol
    """The protocol that leads: `AP`, `AP50` and `per_class` are under it."""
    val: dict[Protocol, Scores]
    """Under every protocol."""
    test: dict[Protocol, Scores] | None = None
    parameters: int
    parameters_deployed: int
    gflops: float
    gflops_deployed: float

    @property
    def AP(self) -> float | None:
        return self.val[self.protocol].summary["AP"]

    @property
    def AP50(self) -> float | None:
        return self.val[self.protocol].summary["AP50"]

    @property
    def APs(self) -> float | None:
        """AP on small objects, always under the COCO protocol."""
        return self.val["coco"].summary["APs"]

    @property
    def per_class(self) -> dict[str, float | None]:
        return self.val[self.protocol].per_class

    def write(self, folder: Path) -> None:
        write_json(folder / SCORES, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / SCORES).read_bytes())
        except (OSError, ValidationError) as error:
            raise InputError(f"{folder} holds no scores that this detlab reads. Run `dvc repro`. {error}") from None
