"""What each stage runs on: its own settings, the user's files that it reads, and detlab's source code.

`check` freezes these into runs/inputs. DVC hashes a stage's dependencies only after its command has run, so depending
on the originals would file a result under whatever they had been edited into meanwhile.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

from detlab.errors import InputError
from detlab.files import json_text, read_json
from detlab.stages.source_code import own_code_digest
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.study.statements import code_digest, statements

TRAININGS = ("teacher", "train", "distill")
SINGLE = ("fetch", "curate", "label", "resolve", "start", "evaluate", "export", "report")
"""The stages that have one file of inputs."""
STAGES = ("check", *SINGLE, *TRAININGS, "benchmark", "publish")
SNAPSHOT = "study.json"


def module_of(stage: str) -> ModuleType:
    return import_module(f"detlab.stages.{'train' if stage in TRAININGS else stage}")


def describe(lab: Lab, study: Study, stage: str, *args: str) -> dict[str, Any]:
    module = module_of(stage)
    if stage in TRAININGS:
        return dict(module.inputs(lab, study, *args))
    # These two need images, which a clone may lack, so an upgrade runs them again only by their own version numbers.
    code = own_code_digest(lab, module.__name__) if stage in ("curate", "label") else code_digest(module.__name__)
    return {"code": code, "settings": module.inputs(lab, study, *args)}


def _file_of(stage: str, *args: str) -> str:
    folder = "runs" if stage in TRAININGS else "targets"
    return f"{folder}/{args[0]}.json" if args and stage not in SINGLE else f"{stage}.json"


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
        what = "detlab's source code" if now.get("code") != frozen.get("code") else "a file that it reads"
        raise InputError(
            f"{' '.join((stage, *args))}: {what} was edited after `dvc repro` began, so no result is recorded. "
            "Run `dvc repro` again. If you undo the edit first, a training goes on from its last epoch."
        )
