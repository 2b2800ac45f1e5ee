"""Scores every model, and stores beside its scores whatever else the report needs images or a model for."""

import shutil
import sys
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detlab.files import content_digest, is_intact, read_keyed, remove, replacing, sealing, value_digest
from detlab.models.model_card import WEIGHTS, ModelCard
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.study.statements import code_digest
from detlab.study.workers import side_by_side

if TYPE_CHECKING:
    from detlab.data.record import Dataset
    from detlab.score.result import RunResult

FOLDER_OF_EXAMPLES = "examples"


def inputs(lab: Lab, study: Study) -> dict[str, Any]:
    return {"evaluate": study.evaluate.model_dump(mode="json"), "jobs": [job.label for job in study.scored_jobs]}


def model_digest(folder: Path) -> str:
    """The hash of what a stored model computes: weights, architecture, classes and input size, but not its origin."""
    card = ModelCard.read(folder).model_dump(mode="json", exclude={"format", "origin"}, exclude_defaults=True)
    sources = sorted([*folder.glob("*.py"), *folder.glob("*.yaml")])
    return value_digest([card, [content_digest(file) for file in (folder / WEIGHTS, *sources)]])


class Scorer:
    """Keeps each result under the hash of what made it, in DVC's output or in `detlab report`'s own folder."""

    def __init__(self, lab: Lab, study: Study) -> None:
        self.lab, self.study = lab, study
        self.early = lab.state / "scores"

    @cached_property
    def _dataset(self) -> "Dataset":
        from detlab.data.record import Dataset

        return Dataset.load(self.lab.record)

    @cached_property
    def _examples_key(self) -> str:
        return value_digest([code_digest(__name__), content_digest(self.lab.record)])

    def key(self, job: Job) -> str:
        settings = self.study.evaluate.scoring() | {"test": job.name in self.study.evaluate.test}
        return value_digest([self._examples_key, job.label, job.teacher, model_digest(self.lab.model(job)), settings])

    def _find(self, name: str, index: str, key: str) -> Path | None:
        for folder in (self.lab.scores / name, self.early / name):
            if read_keyed(folder / index, key):
                return folder
        return None

    def scores(self, job: Job) -> Path | None:
        """The folder of this model's scores, if it has been scored as the study now asks."""
        from detlab.score.result import SCORES

        return self._find(job.label, SCORES, self.key(job))

    def examples(self) -> Path | None:
        from detlab.score.examples import INDEX

        return self._find(FOLDER_OF_EXAMPLES, INDEX, self._examples_key)

    def score(self, jobs: Iterable[Job], home: Path) -> None:
        """Write into the folder `home` the scores that neither of the two folders has."""
        from tqdm import tqdm

        from detlab.score import examples

        images = self.lab.images(self.study.data)
        if not self.examples():
            with sealing(home / FOLDER_OF_EXAMPLES) as draft:
                examples.store(draft, self._examples_key, self._dataset.splits["val"], images)
        waiting = [job for job in jobs if not self.scores(job)]
        results = side_by_side(partial(self._score_one, home), waiting)
        for result, job in zip(
            tqdm(results, "Scoring", len(waiting), unit="model", disable=None), waiting, strict=True
        ):
            figures = "no AP" if result.AP is None else f"AP {result.AP:.2f}, AP50 {result.AP50:.2f}"
            line = f"{job.label}: {figures} ({result.protocol} protocol)"
            tqdm.write("\n  ".join([line, *result.scores.notes]), file=sys.stderr)

    def _score_one(self, home: Path, job: Job) -> "RunResult":
        from detlab.stages.evaluate_model import evaluate_model

        model, images = self.lab.model(job), self.lab.images(self.study.data)
        with sealing(home / job.label) as draft:
            return evaluate_model(job, model, self._dataset, images, self.study.evaluate, self.key(job), draft)


def run(lab: Lab, study: Study) -> None:
    scorer = Scorer(lab, study)
    for path in (*lab.scores.glob("*"), *scorer.early.glob("*")):
        if not is_intact(path):
            remove(path)
    scorer.score(study.scored_jobs, lab.scores)
    found = {FOLDER_OF_EXAMPLES: scorer.examples()} | {job.label: scorer.scores(job) for job in study.scored_jobs}
    for name, folder in found.items():
        if folder and folder.parent == scorer.early:
            with replacing(lab.scores / name) as draft:
                shutil.copytree(folder, draft)
    for path in lab.scores.iterdir():
        if path.name not in found:
            remove(path)
    remove(scorer.early)
