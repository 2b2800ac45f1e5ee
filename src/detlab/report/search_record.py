"""What a `detlab search` leaves in the lab for the report. Light to import."""

from typing import Any, Literal

from pydantic import BaseModel

from detlab.errors import InputError
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.study.targets import Precision


class TrialRow(BaseModel):
    number: int
    model: str
    """In a few words."""
    run: dict[str, Any]
    """Its settings, as params.yaml would hold them."""
    precision: Precision
    input: tuple[int, int]
    status: Literal["complete", "stopped early", "failed"]
    epochs: int
    AP: float | None
    """On the validation split: of its export or, where it was stopped early, of the model at that epoch."""
    latency_ms: float
    timed_trained: bool = False
    """Only the leaders are timed again after training."""
    problems: list[str] = []
    name: str | None = None
    """Its run in the study, for the winner and its rivals."""


class SearchRecord(BaseModel):
    format: Literal[1] = 1
    table: str
    target: str
    hardware: str
    limit_ms: float
    latency_name: str
    winner: int
    trials: list[TrialRow]


def read_searches(lab: Lab, study: Study) -> list[SearchRecord]:
    """Those whose table the study still has."""
    found = []
    for path in (path for name in study.tables if (path := lab.searches / f"{name}.json").is_file()):
        try:
            found.append(SearchRecord.model_validate_json(path.read_bytes()))
        except ValueError:
            raise InputError(f"{path} is not what `detlab search` wrote. Restore it from git, or delete it.") from None
    return found
