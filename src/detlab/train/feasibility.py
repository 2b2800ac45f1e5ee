"""Refuses an impossible run before anything trains. A built-in model is judged without importing torch."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from detlab.errors import InputError
from detlab.files import file_digest
from detlab.models.built_in import sure_strides
from detlab.study.model import TORCHVISION, ModelSettings
from detlab.study.schema import Run, Student, Teacher
from detlab.train.distill.pairing import pair_maps

# The dataset is not read yet, and nothing that is checked here depends on its classes.
_CLASSES = ["object"]


class _Outline(NamedTuple):
    strides: dict[str, list[int]]
    is_dense: bool


def check_run(name: str, run: Run, teacher: Run | None, root: Path) -> None:
    section = "teachers" if isinstance(run, Teacher) else "students" if isinstance(run, Student) else "runs"
    try:
        if run.is_checkpoint and (run.weights or not isinstance(run, Teacher)):
            raise InputError(
                f"model: {run.model} is a checkpoint, which can only be a teacher that is not trained. To train from "
                "it, name its architecture in `model` and this file in `weights`."
            )
        own = _outline(run.architecture, run.weights, root)
        if isinstance(run, Student) and teacher is not None:
            taught = _outline(teacher.architecture, None, root)
            if run.distill.method == "feature" and not taught.is_dense:
                raise InputError(f"distill.method: `feature` needs a YOLO teacher, not {teacher.model}. Use `mgd`.")
            pair_maps(own.strides, taught.strides, run.distill)
    except InputError as error:
        raise InputError(f"{section}.{name}: {error}") from None


def _outline(settings: ModelSettings, weights: str | None, root: Path) -> _Outline:
    if not weights and (strides := sure_strides(settings)):
        return _Outline(strides, settings.model not in TORCHVISION)
    if weights:
        return _build(settings, weights, root)
    digests = tuple(file_digest(root / file) for file in settings.files if (root / file).is_file())
    return _build_once(settings.model_dump_json(), digests, root)


@lru_cache
def _build_once(settings: str, digests: tuple[str, ...], root: Path) -> _Outline:
    return _build(ModelSettings.model_validate_json(settings), None, root)


def _build(settings: ModelSettings, weights: str | None, root: Path) -> _Outline:
    import torch

    from detlab.models.build import build
    from detlab.models.detector import DenseDetector
    from detlab.models.plugin import blaming
    from detlab.models.transfer import transfer

    detector = build(settings, len(_CLASSES), root).eval()
    if weights:
        transfer(detector, weights, _CLASSES, root)
    if settings.files:
        with blaming(f"model: {settings.model} fails on a 96×128 image"), torch.no_grad():
            detector(torch.zeros(1, 3, 96, 128))
    return _Outline(detector.shapes.strides(), isinstance(detector, DenseDetector))
