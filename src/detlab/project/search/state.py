"""One search's folder: what has been timed, the time that has been spent, and Optuna's database of trials."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import optuna
from pydantic import BaseModel

from detlab.files import replacing, write_text
from detlab.project.search.space import Candidate

STARTUP_TRIALS = 3
"""No trial is stopped early until this many are complete."""


class Progress(BaseModel):
    seconds: float = 0
    timed: list[str] = []
    """The pairs of a model and a precision that have been timed."""
    candidates: list[Candidate] = []
    """Each pair's largest size comes first."""
    epochs: int | None = None
    """Of a trial. It is set when timing ends, and stays, so that all trials can be compared."""
    logged: list[int] = []
    """The trials that MLflow has."""
    trained_latencies: dict[int, float] = {}


@dataclass(frozen=True)
class State:
    folder: Path

    def read(self) -> Progress:
        path = self.folder / "progress.json"
        return Progress.model_validate_json(path.read_bytes()) if path.exists() else Progress()

    def write(self, progress: Progress) -> None:
        write_text(self.folder / "progress.json", progress.model_dump_json())

    def trial_folder(self, key: str) -> Path:
        """By the hash of a trial's settings, so that an interrupted trial goes on from its last epoch."""
        return self.folder / "trials" / key[:16]

    def open(self, seed: int = 0) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        if not (database := self.folder / "optuna.db").exists():
            with replacing(database) as draft:  # A database whose creation was interrupted cannot be opened.
                optuna.create_study(storage=f"sqlite:///{quote(str(draft))}", study_name="search", direction="maximize")
        return optuna.load_study(
            study_name="search",
            storage=f"sqlite:///{quote(str(database))}",
            sampler=optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIALS, seed=seed),
            pruner=optuna.pruners.MedianPruner(STARTUP_TRIALS),
        )
