"""What scoring gives, and what `evaluate` stores for each model. Every score is in percent. Light to import."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from detlab.data.classes import list_classes
from detlab.errors import InputError
from detlab.files import write_json
from detlab.study.evaluate import Protocol

SCORER_VERSION = 1
"""Raise it with any change that gives the same model another score on the same images and settings."""
SCORES = "scores.json"
DETECTIONS = "detections.npz"
"""The four columns of `Detections`, on the validation split."""


class CapEffect(BaseModel):
    """A limit on an image's detections that holds a score down."""

    setting: Literal["protocol", "max_detections"]
    limit: int
    images: int
    """How many images are crowded enough to meet it."""
    AP_without: float | None = None
    """None for `max_detections`, since the boxes past it were never kept."""

    def __str__(self) -> str:
        images = f"{self.images:,} crowded image{'s' * (self.images != 1)}"
        if self.setting == "protocol":
            return (
                f"The protocol's cap of {self.limit} detections limits this score, on {images}. "
                f"Without the cap, AP is {self.AP_without:.2f}."
            )
        return f"`max_detections` limits this score: it keeps {self.limit} boxes, fewer than the objects in {images}."


class Scores(BaseModel):
    """One protocol's figures. None stands where the ground truth has nothing to find, or the model lacks the class."""

    summary: dict[str, float | None]
    per_class: dict[str, float | None]
    """Each class's AP."""
    missing_classes: list[str] = []
    """The dataset's classes that the model lacks. They are left out of every mean."""
    extra_classes: list[str] = []
    """The model's classes that the dataset lacks. Their detections are dropped."""
    caps: list[CapEffect] = []

    @property
    def not_scored(self) -> str | None:
        """The reason, where the model has none of the dataset's classes."""
        if not self.missing_classes or len(self.missing_classes) < len(self.per_class):
            return None
        return (
            f"the model's classes ({list_classes(self.extra_classes, 4)}) have no name in common with the dataset's "
            f"({list_classes(self.missing_classes, 4)})"
        )

    @property
    def notes(self) -> list[str]:
        """Sentences that a reader must see beside these figures."""
        if self.not_scored:
            return [f"Not scored: {self.not_scored}."]
        notes, total = [], len(self.per_class)
        if missing := self.missing_classes:
            notes.append(
                f"Scored on {total - len(missing)} of {total} classes: the model lacks {list_classes(missing)}."
            )
        if self.extra_classes:
            notes.append(f"The dataset lacks the model's {list_classes(self.extra_classes)}.")
        return notes + [str(cap) for cap in self.caps]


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
    input_size: tuple[int, int] | None = None
    """The width and height that it was scored at."""

    @property
    def scores(self) -> Scores:
        """On the validation split, under the protocol that leads."""
        return self.val[self.protocol]

    @property
    def AP(self) -> float | None:
        return self.scores.summary["AP"]

    @property
    def AP50(self) -> float | None:
        return self.scores.summary["AP50"]

    @property
    def APs(self) -> float | None:
        """AP on small objects, always under the COCO protocol."""
        return self.val["coco"].summary["APs"]

    @property
    def per_class(self) -> dict[str, float | None]:
        return self.scores.per_class

    def write(self, folder: Path) -> None:
        write_json(folder / SCORES, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / SCORES).read_bytes())
        except (OSError, ValidationError) as error:
            raise InputError(f"{folder} holds no scores that this detlab reads. Run `dvc repro`. {error}") from None
