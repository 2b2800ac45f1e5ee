"""Which of DVC's stages have work to do, and why, worked out without running any."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detlab.files import json_text
from detlab.project.reasons import why_train
from detlab.project.repository import open_project
from detlab.stages import curate, fetch, inputs, resolve, train
from detlab.stages.identity import Trainings
from detlab.stages.model_store import ModelStore
from detlab.stages.parents import parents
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study

if TYPE_CHECKING:
    from detlab.data.record import Dataset

_EMPTY_FOLDER = f"{hashlib.md5(b'[]', usedforsecurity=False).hexdigest()}.dir"


@dataclass(frozen=True)
class Step:
    name: str
    cached: bool
    reason: str | None = None
    """Why a training will run."""


def _present_hash(dependency: Any) -> str | None:
    return dependency.get_hash().value if dependency.exists else None


def is_recorded(stage: Any, hash_of: Callable[[Any], str | None] = _present_hash) -> bool:
    """Whether dvc.lock has the stage with these inputs, and DVC's cache has its outputs."""
    if stage.always_changed or stage.is_callback or stage.changed_stage():
        return False
    if not stage.frozen and any(hash_of(dependency) != dependency.hash_info.value for dependency in stage.deps):
        return False
    return not any(output.use_cache and output.changed_cache() for output in stage.outs)


def is_stale(stage: Any) -> bool:
    """Whether `dvc repro` would do anything for the stage, once those before it have ended."""
    return not is_recorded(stage) or any(output.status() for output in stage.outs)


def plan(lab: Lab, study: Study) -> list[Step]:
    """Every stage, in an order in which they can run."""
    import networkx

    with open_project(lab, study) as repo:
        graph = repo.index.graph.reverse()
        position = {stage: index for index, stage in enumerate(repo.index.stages)}
        planner = _Planner(lab, study)
        steps = [planner.step(stage) for stage in networkx.lexicographical_topological_sort(graph, key=position.get)]
    if any(step.reason for step in steps) and planner.dataset:
        train.check_against_data(planner.trainings, planner.dataset)
    return steps


class _Planner:
    """Follows `dvc repro`'s own decisions, on the files that its small stages would write."""

    def __init__(self, lab: Lab, study: Study) -> None:
        self.lab, self.study = lab, study
        self.jobs, self.parents = {job.stage: job for job in study.jobs}, parents(lab, study)
        self.frozen = {lab.inputs / name: text for name, text in inputs.render(lab, study).items()}
        self.texts = self.frozen | {lab.start(job.folder): json_text(None) for job in study.jobs}
        self.changing: set[Path] = set()
        """Outputs whose next content is not known yet."""
        # `check` makes these folders, which a clone lacks while they are empty.
        folders = (lab.teachers, lab.models, lab.benchmarks)
        self.hashes: dict[Path, Any] = {folder: _EMPTY_FOLDER for folder in folders if not folder.exists()}

    def step(self, stage: Any) -> Step:
        name = getattr(stage, "name", None) or stage.addressing  # `addressing` depends on the working folder.
        kind, _, argument = name.partition("@")
        if kind == "check":
            return Step(name, all(path.is_file() and path.read_text("utf-8") == t for path, t in self.frozen.items()))
        if name in self.jobs:
            return self._training(stage, self.jobs[name])
        if kind == "resolve":
            self.texts |= {
                self.lab.teacher_hashes / file: text for file, text in resolve.render(self.trainings).items()
            }
        if kind == "start":
            self.texts[self.lab.start(argument)] = json_text(self.trainings.digest(self.parents[argument]))
        known = not any(self._is_changing(Path(dependency.fs_path)) for dependency in stage.deps)
        if stage.always_changed and kind in inputs.STAGES:
            arguments = [argument] if argument else []
            cached = known and not inputs.module_of(kind).pending(self.lab, self.study, *arguments)
        else:
            cached = known and is_recorded(stage, self._hash)
        if not cached:
            self.changing.update(Path(output.fs_path) for output in stage.outs)
        return Step(name, cached)

    @cached_property
    def dataset(self) -> "Dataset | None":
        """The data that the trainings will meet, where it can be known. First asked for after `curate`'s step."""
        from detlab.data.record import Dataset

        if self.lab.curated not in self.changing:
            return Dataset.load(self.lab.record) if self.lab.record.is_file() else None
        if not ModelStore(self.lab).folder.exists() and not any(
            self.lab.model(job).exists() for job in self.study.jobs
        ):
            return None  # Everything has to be trained, whatever the data.
        dataset = curate.preview(self.lab, self.study)
        if dataset is None and self.study.data.source == "demo" and not self.study.data.merge:
            with tempfile.TemporaryDirectory() as scratch, redirect_stdout(None):
                fetch.run(empty := Lab(Path(scratch)), self.study)
                if self.lab.exclusions.exists():
                    shutil.copyfile(self.lab.exclusions, empty.exclusions)
                return curate.preview(empty, self.study)
        return dataset

    @cached_property
    def trainings(self) -> Trainings:
        if self.lab.curated not in self.changing:
            return Trainings(self.lab, self.study, foresee=True)
        from detlab.data.training_set import FINGERPRINT, fingerprint

        data = fingerprint(self.dataset) if self.dataset else "unknown"
        self.texts[self.lab.curated / FINGERPRINT] = json_text(data)
        return Trainings(self.lab, self.study, data, foresee=True)

    def _training(self, stage: Any, job: Job) -> Step:
        trainings = self.trainings
        if is_recorded(stage, self._hash):
            return Step(job.stage, True)
        self.changing.add(self.lab.model(job))
        if trainings.is_finished(job) or trainings.kept(job):
            return Step(job.stage, True)
        return Step(job.stage, False, why_train(trainings, job, lambda: self.dataset))

    def _is_changing(self, path: Path) -> bool:
        return not self.changing.isdisjoint((path, *path.parents)) or (
            path.suffix == "" and any(path in output.parents for output in self.changing)
        )

    def _hash(self, dependency: Any) -> str | None:
        path = Path(dependency.fs_path)
        if path in self.texts:
            return hashlib.md5(self.texts[path].encode(), usedforsecurity=False).hexdigest()
        if path not in self.hashes:
            self.hashes[path] = _present_hash(dependency)
        return self.hashes[path]
