"""Where everything lies in a lab."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from detlab.errors import InputError
from detlab.study import machine
from detlab.study.data import DataSettings
from detlab.study.schema import Job, Teacher
from detlab.study.sources import images_folder


@dataclass(frozen=True)
class Lab:
    root: Path

    @classmethod
    def find(cls) -> "Lab":
        """The lab that holds the working folder."""
        here = Path.cwd()
        for folder in (here, *here.parents):
            if (folder / "dvc.yaml").is_file() and (folder / "params.yaml").is_file():
                return cls(folder)
        raise InputError(
            f"{here} is not in a lab: it has no dvc.yaml and params.yaml. Make one with `detlab init DIR`."
        )

    @property
    def home(self) -> Path:
        """The lab that people work in. It differs from `root` in the temporary copies of `dvc exp run`."""
        home = Path(os.environ.get("DVC_ROOT", self.root))
        return home if self.root.is_relative_to(home) else self.root

    def git(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *arguments], cwd=self.home, capture_output=True, text=True)

    @property
    def commit(self) -> str | None:
        return self.git("rev-parse", "--verify", "HEAD").stdout.strip() or None

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def dag(self) -> Path:
        return self.root / "dvc.yaml"

    @property
    def lock(self) -> Path:
        return self.root / "dvc.lock"

    @property
    def state(self) -> Path:
        """This machine's databases and scratch files, known to neither git nor DVC."""
        return self.home / ".detlab"

    @property
    def resume(self) -> Path:
        return Path(machine.RESUME.get() or self.state / "resume").expanduser()

    def refusal(self, stage: str) -> Path:
        """DVC hides a stage's exit status, so this file is how a scheduler tells bad input from a passing fault."""
        return self.state / "refusals" / stage

    @property
    def exclusions(self) -> Path:
        """Images that a person has excluded from training; under git."""
        return self.root / "excluded.txt"

    @property
    def searches(self) -> Path:
        """Holds the trials of each `detlab search`, for the report; under git."""
        return self.root / "searches"

    @property
    def fetched(self) -> Path:
        return self.root / "data/fetched"

    @property
    def curated(self) -> Path:
        return self.root / "data/curated"

    @property
    def record(self) -> Path:
        """The dataset record that every stage after `curate` reads."""
        return self.curated / "record.npz"

    def images(self, data: DataSettings) -> Path:
        """The folder on this machine that the record's file names start from."""
        return images_folder(self, data)

    @property
    def inputs(self) -> Path:
        return self.root / "runs/inputs"

    @property
    def teacher_hashes(self) -> Path:
        """Holds the hash of each student's teacher."""
        return self.root / "runs/lessons"

    @property
    def labels(self) -> Path:
        """Holds the teachers' labels for `data.unlabelled`."""
        return self.root / "runs/labels"

    def start(self, folder: str) -> Path:
        """Names the model that a training starts from, if that is another run's."""
        return self.root / "runs/starts" / f"{folder}.json"

    @property
    def teachers(self) -> Path:
        return self.root / "runs/teachers"

    @property
    def models(self) -> Path:
        return self.root / "runs/models"

    def model(self, job: Job) -> Path:
        """The stored model that a job makes."""
        return self.teachers / job.name if isinstance(job.run, Teacher) else self.models / job.label

    @property
    def scores(self) -> Path:
        return self.root / "runs/scores"

    @property
    def exports(self) -> Path:
        return self.root / "runs/exports"

    @property
    def benchmarks(self) -> Path:
        """Holds one folder for each target."""
        return self.root / "runs/benchmarks"

    @property
    def reports(self) -> Path:
        return self.root / "reports"
