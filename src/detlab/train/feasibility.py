"""Refuses an impossible run before anything trains. A built-in model is judged without importing torch.

These checks are for trainings that have not run. A study stays readable, and its finished models stay valid, even if a
later release would refuse to train them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from detlab.data.record import Dataset
from detlab.errors import InputError
from detlab.models.built_in import Outline, known_outline
from detlab.study.model import TORCHVISION
from detlab.study.schema import Run, Student, Study, Teacher
from detlab.study.train import TrainSettings
from detlab.train.distill.pairing import pair_maps
from detlab.train.parts import needs_no_trial

LOSS_WEIGHTS = ("box", "cls", "dfl")
MOST_UNREACHABLE = 0.01
"""The share of a dataset's objects that may be too large for a model's head."""


def check_run(name: str, run: Run, teacher: Run | None, root: Path, study: Study | None = None) -> None:
    """Raise an InputError that names the run, if it cannot train as written.

    Args:
        teacher: The teacher's settings, for a student.
        root: The lab's folder.
        study: The study that the run is in, to tell the run's own `train` settings from those that it inherits.

    Example:
        check_run("small", Student(model="yolo11n", teacher="big"), Teacher(model="yolo11m"), Path())
    """
    with _naming(name, run):
        if run.is_checkpoint and (run.weights or isinstance(run, Student)):
            raise InputError(
                f"model: {run.model} is a finished model, which is not trained. To train from "
                "it, name its architecture in `model` and this file in `weights`."
            )
        own, teachers = known_outline(run), known_outline(teacher) if teacher else None
        if own is None or (teacher and teachers is None) or run.weights or not needs_no_trial(run):
            from detlab.train.trial import try_run

            own = try_run(run, teacher, root)
        elif isinstance(run, Student) and teacher and teachers:
            for method, _, parts, _ in run.distill.terms:
                if run.distill.is_optional(method):
                    continue
                if method in ("feature", "head") and not teachers.is_dense:
                    raise InputError(
                        f"distill.method: `{method}` needs a YOLO teacher, not {teacher.model}. Use `mgd`."
                    )
                if method == "head" and not own.is_dense:
                    raise InputError(f"distill.method: `head` needs a YOLO student, not {run.model}. Use `mgd`.")
                pair_maps(own.strides, teachers.strides, parts, run.teacher_zoom)
        _refuse_ignored_settings(run, own, study)


def check_data(name: str, run: Run, dataset: Dataset, root: Path) -> None:
    """Refuse a run whose head cannot predict boxes as large as more than 1% of the training objects."""
    if run.is_checkpoint:
        return
    with _naming(name, run):
        if (outline := known_outline(run)) is None:
            from detlab.train.trial import built_outline

            outline = built_outline(run, root)
        split, size = dataset.splits["train"], run.train.image_size
        sides = (split.boxes[:, 2:].max(1) * size / split.sizes.max(1)[split.owners])[~split.ignored]
        # Half a pixel allows for rounding, where an object fills an image of just the head's limit.
        too_large = np.count_nonzero(sides > (outline.largest_box or np.inf) + 0.5)
        if outline.largest_box and too_large > MOST_UNREACHABLE * len(sides):
            needed = np.quantile(sides, 1 - MOST_UNREACHABLE, method="higher")
            fitting = int(size * outline.largest_box / needed) // 32 * 32
            raise InputError(
                f"{run.model} predicts no box longer than {outline.largest_box:g} pixels, but at image_size {size}, "
                f"{too_large:,} of the {len(sides):,} training objects ({too_large / len(sides):.1%}) are longer. "
                "Use a model with no such limit, such as detlab-n or yolo26n"
                + (f", or lower train.image_size to {fitting}." if fitting >= 64 else ".")
            )


@contextmanager
def _naming(name: str, run: Run) -> Iterator[None]:
    section = "teachers" if isinstance(run, Teacher) else "students" if isinstance(run, Student) else "runs"
    try:
        yield
    except InputError as error:
        raise InputError(f"{section}.{name}: {error}") from None


def _refuse_ignored_settings(run: Run, outline: Outline, study: Study | None) -> None:
    """A setting that a run only inherits is there for the study's other runs, and is let through."""
    recipe, defaults = study.train if study else TrainSettings(), TrainSettings()
    for key, reason in _ignored_settings(run, outline).items():
        if getattr(run.train, key) not in (getattr(recipe, key), getattr(defaults, key)):
            raise InputError(f"train.{key} has no effect, since {reason}. Remove it from this run.")
    trained = [other for other in study.all_runs.values() if not other.is_checkpoint] if study else []
    if run.model in TORCHVISION and all(other.model in TORCHVISION for other in trained):
        for key in LOSS_WEIGHTS:
            if getattr(recipe, key) != getattr(defaults, key):
                raise InputError(
                    f"the study's train.{key} has no effect on any run, since all of them have their own losses. "
                    "Remove it."
                )


def _ignored_settings(run: Run, outline: Outline) -> dict[str, str]:
    """The keys under `train` that this run never reads, each with the reason."""
    if run.is_checkpoint:
        # It is still scored at `image_size`.
        return dict.fromkeys(sorted(TrainSettings.model_fields.keys() - {"image_size"}), "a checkpoint is not trained")
    ignored = {} if outline.is_dense else dict.fromkeys(LOSS_WEIGHTS, f"{run.model} has its own losses")
    if run.train.optimizer != "sgd":
        ignored["warmup_bias_lr"] = "only SGD has a warm-up rate for biases"
    if run.train.optimizer == "adamw":
        ignored["warmup_momentum"] = "AdamW's momentum has no warm-up"
    return ignored
