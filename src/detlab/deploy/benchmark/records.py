"""What the export and benchmark stages store beside each file. Light to import."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from detlab.deploy.benchmark.result import Proof, Timed
from detlab.files import read_keyed, write_json

FORMAT = 1


class _Record(BaseModel):
    name: ClassVar[str]
    format: int = FORMAT
    key: str
    """The hash of everything that made it."""

    def write(self, folder: Path) -> None:
        write_json(folder / self.name, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path, key: str) -> Self | None:
        """None unless the folder holds a record with this key."""
        stored = read_keyed(folder / cls.name, key)
        return cls.model_validate(stored) if stored and stored["format"] == FORMAT else None


class Exported(_Record):
    name = "export.json"
    frame: tuple[int, int]
    reference_AP: float | None
    """The stored model's, at this input size."""
    problems: list[str] = []
    notes: list[str] = []
    not_in_tensorrt: list[str] = []
    """Its operators that TensorRT's parser does not read."""


class Measurement(_Record):
    name = "measurement.json"
    hardware: str
    proof: Proof
    timed: Timed | None
    """None where no engine could be built, or the file does not give numbers."""
    notes: list[str] = []
