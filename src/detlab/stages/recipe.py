"""The inputs of a training that the study alone decides: its settings, the user's files, and the user's own code."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML, YAMLError

from detlab.errors import InputError
from detlab.files import content_digest, read_json, value_digest
from detlab.models.model_card import WEIGHTS, ModelCard, TrainingInputs
from detlab.stages.parents import parent_of
from detlab.stages.source_code import is_own_code
from detlab.study.lab import Lab
from detlab.study.model import TORCHVISION
from detlab.study.schema import Job, Run, Student, Study, Teacher
from detlab.study.statements import read_source, statements
from detlab.train.parts import modules_of

FIRST_DEFAULTS = Path(__file__).with_name("first_defaults.json")
"""The default that each setting had when it was added. Against these, a changed default shows as a changed setting."""
# Names and places, what is hashed by its content, and what only watches a training.
_NOT_SETTINGS = {"teacher", "seed", "plugin", "weights", "follow_data", "train.validate_every", "distill.unlabelled"}
_SWITCHES = ("dsg", "msg", "msnfca", "psienet", "laed")
# What only checks, stores or shows a training, and the tables of parts, where a new row must retrain nothing.
_WITHOUT_EFFECT_ON_WEIGHTS = {
    *(f"models/{name}.py" for name in ("built_in", "model_card", "nms", "published", "size", "stored")),
    *(f"train/{name}.py" for name in ("feasibility", "parts", "progress", "resume", "trial", "versions")),
    "train/augment/built_in.py",
    "data/limits.py",
    "data/training_set.py",
}


def flat_settings(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key, with its value and its present default."""
    values = section.model_dump(mode="json")
    for name, field in type(section).model_fields.items():
        if isinstance(inner := getattr(section, name), BaseModel):
            yield from flat_settings(inner, f"{prefix}{name}.")
        elif prefix + name not in _NOT_SETTINGS:
            yield prefix + name, values[name], field.get_default(call_default_factory=True)


@cache
def first_defaults() -> dict[str, Any]:
    return dict(read_json(FIRST_DEFAULTS))


def given_size(run: Run) -> int | None:
    """The input size for a finished model; None for its own. A teacher teaches at the study's, so is scored at it."""
    return run.train.image_size if isinstance(run, Teacher) or "image_size" in run.train.model_fields_set else None


def settings_of(run: Run) -> dict[str, Any]:
    """The same for two runs that train the same thing, however their defaults are spelled."""
    if run.is_checkpoint:
        return {"train.image_size": given_size(run)}
    first = first_defaults()
    found = {key: value for key, value, default in flat_settings(run) if value != first.get(key, default)}
    found = {key: value for key, value in found.items() if key not in _SWITCHES}
    found |= {switch: True for switch in _SWITCHES if run.is_on(switch)} | {"loss": run.box_loss}
    if isinstance(run, Student):
        found |= {f"distill.{key}": value for key, value in run.distill.meaning.items()}
        if run.teacher_zoom == 1:
            found.pop("distill.teacher_size", None)
    if run.model in TORCHVISION:
        found = {key: value for key, value in found.items() if key not in ("train.box", "train.cls", "train.dfl")}
    if steps := found.get("train.augmentations"):
        found["train.augmentations"] = [list(step) for step in steps.items()]  # Their order counts.
    return found


def user_files(lab: Lab, study: Study, name: str) -> list[str]:
    (job, *_), run = study.jobs_of(name), study.all_runs[name]
    given = run.weights and not parent_of(lab, study, job) and (lab.root / run.weights).exists()
    return run.files + ([run.weights] if run.weights and given else [])


def model_digest(folder: Path) -> str:
    """What another training takes from a stored model."""
    return value_digest([content_digest(folder / WEIGHTS), ModelCard.read(folder).classes])


@cache
def _yaml_digest(path: Path, content: bytes) -> str:
    try:
        return value_digest(repr(YAML(typ="safe").load(content)))
    except YAMLError as error:
        raise InputError(f"{path} cannot be read as YAML: {error}") from None


def file_digests(lab: Lab, run: Run, has_parent: bool) -> dict[str, str]:
    """Of what the files say, without their comments."""
    found = {}
    if run.is_yaml or run.is_checkpoint:
        path = lab.root / run.model
        found["model"] = _yaml_digest(path, path.read_bytes()) if run.is_yaml else content_digest(path)
    if run.plugin:
        found["plugin"] = read_source(lab.root / run.plugin).digest
    if run.weights and has_parent:
        found["weights"] = "another run"
    elif run.weights and (path := lab.root / run.weights).exists():
        found["weights"] = model_digest(path) if path.is_dir() else content_digest(path)
    elif run.weights:
        found["weights"] = run.weights.removesuffix(".pt")  # Published weights, which their name identifies.
    return found


def _can_change_weights(path: str) -> bool:
    wanted = path.startswith(("models/", "train/", "data/", "stages/train_model.py"))
    return wanted and path not in _WITHOUT_EFFECT_ON_WEIGHTS


def source_of(run: Run) -> dict[str, str]:
    """The hash of each of detlab's files that can change this run's weights."""
    if run.is_checkpoint:
        return {}
    found = statements(("detlab.stages.train_model", *modules_of(run)), _can_change_weights)
    unused = () if isinstance(run, Student) else ("train/distill/",)
    return {path: digest for path, digest in found.items() if not path.startswith(unused)}


def recipe_of(lab: Lab, run: Run, seed: int, has_parent: bool = False) -> TrainingInputs:
    return TrainingInputs(
        seed=0 if run.is_checkpoint else seed,
        settings=settings_of(run),
        files=file_digests(lab, run, has_parent),
        code=source_of(run) if is_own_code(lab) else {},
    )


def recipe(lab: Lab, study: Study, job: Job) -> TrainingInputs:
    """Without the data, the teacher and the parent."""
    return recipe_of(lab, job.run, job.seed, parent_of(lab, study, job) is not None)
