"""Which of DVC's stages have work to do, worked out without running any."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detlab.files import json_text
from detlab.project.repository import open_project
from detlab.stages import inputs, train
from detlab.study.lab import Lab
from detlab.study.schema import Study

_EMPTY_FOLDER = f"{hashlib.md5(b'[]', usedforsecurity=False).hexdigest()}.dir"


@dataclass(frozen=True)
class Step:
    name: str
    cached: bool


def plan(lab: Lab, study: Study) -> list[Step]:
    """Every stage, in an order in which they can run."""
    import networkx

    with open_project(lab) as repo:
        graph = repo.index.graph.reverse()
        position = {stage: index for index, stage in enumerate(repo.index.stages)}
        planner = _Planner(lab, study)
        steps = []
        for stage in networkx.lexicographical_topological_sort(graph, key=position.get):
            steps.append(Step(stage.addressing, planner.is_cached(stage)))
    return steps


class _Planner:
    """Follows `dvc repro`'s own decisions, on the files that `check` and `resolve` would write."""

    def __init__(self, lab: Lab, study: Study) -> None:
        self.lab, self.study = lab, study
        self.texts = {lab.inputs / name: text for name, text in inputs.render(lab, study).items()}
        self.changing: set[Path] = set()
        """Outputs whose next content is not known yet."""
        # `check` makes these folders, which a clone lacks while they are empty.
        folders = (lab.teachers, lab.models, lab.benchmarks)
        self.hashes: dict[Path, Any] = {folder: _EMPTY_FOLDER for folder in folders if not folder.exists()}

    def is_cached(self, stage: Any) -> bool:
        kind, _, argument = stage.addressing.partition("@")
        if kind == "check":
            return all(path.is_file() and path.read_text("utf-8") == text for path, text in self.texts.items())
        if kind == "resolve":
            self._foresee_lessons()
        known = not any(self._is_changing(Path(dependency.fs_path)) for dependency in stage.deps)
        if stage.always_changed:
            arguments = [argument] if argument else []
            cached = known and not inputs.module_of(kind).pending(self.lab, self.study, *arguments)
        else:
            cached = known and (self._is_recorded(stage) or self._is_restorable(stage))
        if not cached and kind != "resolve":
            self.changing.update(Path(output.fs_path) for output in stage.outs)
        return cached

    def _foresee_lessons(self) -> None:
        for name, student in self.study.students.items():
            path = self.lab.lessons / f"{name}.json"
            if self.lab.teachers / student.teacher in self.changing:
                self.changing.add(path)
            else:
                self.texts[path] = json_text(train.lesson(self.lab, self.study, student.teacher))

    def _is_changing(self, path: Path) -> bool:
        return not self.changing.isdisjoint((path, *path.parents)) or (
            path.suffix == "" and any(path in output.parents for output in self.changing)
        )

    def _hash(self, dependency: Any) -> str | None:
        path = Path(dependency.fs_path)
        if path in self.texts:
            return hashlib.md5(self.texts[path].encode(), usedforsecurity=False).hexdigest()
        if path not in self.hashes:
            self.hashes[path] = dependency.get_hash().value if dependency.exists else None
        return self.hashes[path]

    def _is_recorded(self, stage: Any) -> bool:
        """The lock file has these inputs, and their outputs are in place or in DVC's cache."""
        if stage.changed_stage() or any(self._hash(dep) != dep.hash_info.value for dep in stage.deps):
            return False
        return all(not output.changed_cache() for output in stage.outs)

    def _is_restorable(self, stage: Any) -> bool:
        """DVC's run cache holds these inputs from an earlier state of the study. It has no public look-up."""
        from dvc.stage.cache import _get_cache_hash

        if any(output.persist for output in stage.outs):
            return False
        entry = {
            "cmd": stage.cmd,
            "deps": [
                {"path": dep.def_path, "hash": "md5", "md5": self._hash(dep)}
                for dep in sorted(stage.deps, key=lambda dep: dep.def_path)
            ],
            "outs": [{"path": path} for path in sorted(output.def_path for output in stage.outs)],
        }
        if not Path(stage.repo.stage_cache._get_cache_dir(_get_cache_hash(entry, key=True))).is_dir():
            return False
        self.changing.update(Path(output.fs_path) for output in stage.outs)
        return True
