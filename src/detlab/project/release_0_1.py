"""Reads the models and the resume state of a lab that detlab 0.1.0 made, from DVC's records of its trainings.

0.1.0 kept no description of a training's inputs in the model. DVC's cache has them: each training depended on the
dataset record and on a file of its settings. dvc.lock lists the present study's trainings, and DVC's run cache lists
all earlier ones.
"""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from detlab.data.record import Dataset
from detlab.data.training_set import fingerprint, write_listing
from detlab.files import content_digest, read_json, value_digest, write_json
from detlab.models.model_card import TRAINED_ON, WEIGHTS, ModelCard, TrainingInputs
from detlab.stages.identity import BEGUN_WITH
from detlab.stages.model_store import ModelStore, contents_digest, link_or_copy
from detlab.stages.recipe import model_digest, recipe_of
from detlab.study.lab import Lab
from detlab.study.schema import Run, Student, Study, Teacher
from detlab.study.train import TrainSettings
from detlab.train.versions import part_versions

RECORD = "data/curated/record.npz"
_KINDS: dict[str, type[Run]] = {"teacher": Teacher, "train": Run, "distill": Student}
OLD_DISTILLATION: dict[str, Any] = {"method": "mgd", "normalize": False}


def old_distillation(study: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each student of a 0.1.0 study, the settings that its `distill` lacks to mean what it meant then."""

    def size_of(run: Any) -> int:
        return int((study.get("train", {}) | run.get("train", {})).get("image_size", TrainSettings().image_size))

    found = {}
    for name, student in study["students"].items():
        own, teachers = size_of(student), size_of(study["teachers"][student["teacher"]])
        old = OLD_DISTILLATION | ({"teacher_size": own} if teachers > own else {})
        found[name] = {key: value for key, value in old.items() if key not in student.get("distill", {})}
    return found


class NotAtHand(Exception):
    """A file is neither in DVC's cache nor in the lab."""


class Changed(Exception):
    """A user's file is no longer the one that the training read."""


@dataclass(frozen=True)
class Recorded:
    """One run of a training's stage."""

    kind: str
    dependencies: dict[str, str]
    """Each path's MD5."""
    output: str
    output_md5: str

    @classmethod
    def of(cls, entry: Any) -> "Recorded | None":
        words = str(entry.get("cmd")).split()
        dependencies = {each["path"]: each.get("md5") for each in entry.get("deps", [])}
        if words[:2] != ["detlab", "stage"] or words[2] not in _KINDS or RECORD not in dependencies:
            return None
        return cls(words[2], dependencies, entry["outs"][0]["path"], entry["outs"][0]["md5"])


def _read_yaml(path: Path) -> Any:
    return YAML(typ="safe").load(path.read_bytes()) if path.is_file() else None


@cache
def _dataset(record: Path) -> tuple[Dataset, str]:
    return (dataset := Dataset.load(record)), fingerprint(dataset)


def _first_versions(run: Run) -> dict[str, int]:
    return dict.fromkeys(part_versions(run), 1)


class ReleasedLab:
    def __init__(self, lab: Lab, dvc_cache: Path) -> None:
        self.lab, self.dvc_cache = lab, dvc_cache
        self.lock: dict[str, Any] = (_read_yaml(lab.lock) or {}).get("stages", {})
        self._teachers: dict[str, str] = {}
        """From the hash of a teacher's weights to the one that its students now record."""

    @property
    def locked(self) -> dict[str, Recorded]:
        return {name: found for name, entry in self.lock.items() if (found := Recorded.of(entry))}

    def recorded(self) -> list[Recorded]:
        """Teachers first, then oldest first, so that the lock's model wins over an earlier one of the same inputs."""
        found = []
        for path in sorted(self.dvc_cache.glob("runs/*/*/*"), key=lambda path: path.stat().st_mtime):
            try:
                found.append(Recorded.of(_read_yaml(path) or {}))
            except YAMLError:
                continue
        locked = list(self.locked.values())
        earlier = [each for each in found if each and each not in locked]
        return sorted(earlier + locked, key=lambda each: each.kind != "teacher")

    def _file(self, path: str, md5: str) -> Path:
        for found in (self.dvc_cache / "files/md5" / md5[:2] / md5[2:], self.lab.root / path):
            if found.is_file() and _md5(found) == md5.removesuffix(".dir"):
                return found
        raise NotAtHand(path)

    def folder(self, path: str, md5: str) -> dict[str, Path]:
        """Each file of a folder as DVC recorded it."""
        files = sorted(file for file in (self.lab.root / path).rglob("*") if file.is_file())
        try:
            members = read_json(self._file(path, md5))
        except NotAtHand:
            members = [
                {"md5": _md5(file), "relpath": file.relative_to(self.lab.root / path).as_posix()} for file in files
            ]
            members.sort(key=lambda member: member["relpath"])
            if hashlib.md5(json.dumps(members).encode(), usedforsecurity=False).hexdigest() + ".dir" != md5:
                raise
        return {member["relpath"]: self._file(f"{path}/{member['relpath']}", member["md5"]) for member in members}

    def _inputs(self, run: Run, seed: int, frozen: Any, record: Path, teacher: Any) -> TrainingInputs:
        for file, digest in frozen["settings"]["files"].items():
            if not (self.lab.root / file).exists() or content_digest(self.lab.root / file) != digest:
                raise Changed(file)
        inputs = recipe_of(self.lab, run, seed)
        if teacher:
            if teacher["weights"] not in self._teachers:
                raise Changed("its teacher")
            inputs.teacher = self._teachers[teacher["weights"]]
        inputs.data = None if run.is_checkpoint else _dataset(record)[1]
        return inputs

    def keep_model(self, recorded: Recorded) -> None:
        """Put the model into the lab's store, with a description of its inputs. Its weights stay as they are."""
        files = {path: self._file(path, md5) for path, md5 in recorded.dependencies.items()}
        frozen, teacher = (
            next((read_json(file) for path, file in files.items() if path.startswith(start)), None)
            for start in ("runs/inputs/", "runs/lessons/")
        )
        assert frozen
        settings = frozen["settings"]["run"]
        if recorded.kind == "distill":
            settings["distill"] = OLD_DISTILLATION | settings.get("distill", {})
        run = _KINDS[recorded.kind].model_validate(settings)
        with tempfile.TemporaryDirectory(dir=self.lab.state) as scratch:
            model = Path(scratch)
            for name, file in self.folder(recorded.output, recorded.output_md5).items():
                link_or_copy(file, model / name)
            card = ModelCard.read(model)
            assert card.origin
            if recorded.kind == "teacher":
                self._teachers[content_digest(model / WEIGHTS)] = model_digest(model)
            card.origin.inputs = self._inputs(run, card.origin.seed, frozen, files[RECORD], teacher)
            card.origin.part_versions, card.image_size = _first_versions(run), run.train.image_size
            if not run.is_checkpoint:
                write_listing(_dataset(files[RECORD])[0], model / TRAINED_ON)
            card.origin.contents = contents_digest(model)
            card.write(model)
            ModelStore(self.lab).add(model)

    def keep_resume_states(self, study: Study) -> Iterator[str]:
        """Rename the state of each unfinished training of the study that `check` last froze, and give its label."""
        lab = self.lab
        for job in study.jobs if lab.record.is_file() else []:
            frozen = read_json(lab.inputs / f"runs/{job.name}.json")
            taught = lab.teacher_hashes / f"{job.name}.json"
            teacher = read_json(taught) if job.teacher and taught.is_file() else None
            old_key = value_digest([job.label, frozen, content_digest(lab.record), teacher])
            if (old := lab.resume / f"{job.label}-{old_key[:16]}").is_dir():
                try:
                    key = self._inputs(job.run, job.seed, frozen, lab.record, teacher).key
                except Changed:
                    continue
                write_json(old / BEGUN_WITH, _first_versions(job.run))
                if not (new := old.with_name(f"{job.label}-{key}")).exists():
                    old.rename(new)
                    yield job.label


def _md5(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
