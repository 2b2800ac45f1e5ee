"""What each stage runs on: its own settings, the user's files that it reads, and detlab's source code.

`check` freezes these into runs/inputs. DVC hashes a stage's dependencies only after its command has run, so depending
on the originals would file a result under whatever they had been edited into meanwhile.
"""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from detlab.errors import InputError
from detlab.files import file_digest, json_text, path_digest, read_json
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.study.statements import code_digest, statements

TRAININGS = ("teacher", "train", "distill")
SINGLE = ("fetch", "curate", "resolve", "evaluate", "export", "report")
STAGES = ("check", *SINGLE, *TRAININGS, "benchmark", "publish")
SNAPSHOT = "study.json"


def module_of(stage: str) -> ModuleType:
    return import_module(f"detlab.stages.{'train' if stage in TRAININGS else stage}")


@cache
def _digest_at(path: Path, *_version: int) -> str:
    return file_digest(path)


def content_digest(path: Path) -> str:
    """`path_digest`, read once however many runs share a large file."""
    if path.is_dir():
        return path_digest(path)
    status = path.stat()
    return _digest_at(path, status.st_size, status.st_ctime_ns, status.st_ino)


def describe(lab: Lab, study: Study, stage: str, *args: str) -> dict[str, Any]:
    module = module_of(stage)
    return {"code": code_digest(module.__name__), "settings": module.inputs(lab, study, *args)}


def _file_of(stage: str, *args: str) -> str:
    folder = "runs" if stage in TRAININGS else "targets"
    return f"{folder}/{args[0]}.json" if args else f"{stage}.json"


def render(lab: Lab, study: Study) -> dict[str, str]:
    """The text of each file in runs/inputs."""
    stages: list[tuple[str, ...]] = [(stage,) for stage in SINGLE]
    stages += [("train", name) for name in study.all_runs] + [("benchmark", name) for name in study.targets]
    files = {_file_of(*stage): json_text(describe(lab, study, *stage)) for stage in stages}
    return files | {SNAPSHOT: json_text(study.model_dump(mode="json", exclude_unset=True))}


def frozen_study(lab: Lab) -> Study:
    """The study as it was when `check` last ran."""
    if not (lab.inputs / SNAPSHOT).is_file():
        raise InputError("The study has not been checked yet. Run `dvc repro`.")
    return Study.model_validate(read_json(lab.inputs / SNAPSHOT))


def verify(lab: Lab, study: Study, stage: str, *args: str) -> None:
    """Refuse to go on if the code or a user's file is no longer what the result would be filed under."""
    statements.cache_clear()
    frozen = read_json(lab.inputs / _file_of(stage, *args))
    now = describe(lab, study, stage, *args)
    if json_text(now) != json_text(frozen):
        what = "detlab's source code" if now["code"] != frozen["code"] else "a file that it reads"
        raise InputError(
            f"{' '.join((stage, *args))}: {what} was edited after `dvc repro` began, so no result is recorded. "
            "Run `dvc repro` again. If you undo the edit first, a training goes on from its last epoch."
        )
