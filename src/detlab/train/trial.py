"""Tries a run on two small made-up images, with the same code that training uses, so that a fault shows at once."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from detlab.errors import InputError
from detlab.models.build import build
from detlab.models.built_in import Outline
from detlab.models.detector import DenseDetector, Detector
from detlab.models.folding import fold
from detlab.models.plugin import blaming
from detlab.models.starting_weights import load_starting_weights
from detlab.study.schema import Run, Student
from detlab.train.augment.sample import Labels
from detlab.train.augment.steps import try_steps
from detlab.train.freeze import freeze
from detlab.train.hardware import Hardware
from detlab.train.loader import collate
from detlab.train.objective import make_objective
from detlab.train.parts import check_options
from detlab.train.precise_bn import precise_bn

# The dataset is not read yet.
_CLASSES = ["first", "second", "third"]
# Training samples are square. Validation images need not be.
_WIDTH, _HEIGHT = 128, 96
_BOXES = np.array([[4, 6, 14, 18], [30, 10, 62, 44], [10, 40, 90, 92]], np.float64)


def built_outline(run: Run, root: Path) -> Outline:
    with torch.random.fork_rng(devices=[]):
        return _outline(build(run, len(_CLASSES), root))


def try_run(run: Run, teacher_run: Run | None, root: Path) -> Outline:
    """Build the run's model, load its starting weights, take training steps, and predict. Raises InputError."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        teacher = _teacher(teacher_run, root) if teacher_run and isinstance(run, Student) else None
        classes = (teacher and teacher.class_names) or _CLASSES
        detector = build(run, len(classes), root)
        if not run.is_checkpoint:
            check_options(run, detector.used_options, root)
            try_steps(run, root)
            load_starting_weights(detector, run, classes, root)
            _try_maps(detector, run)
            _try_training(run, detector, teacher, classes, root)
        _try_prediction(detector, run)
    return _outline(detector)


def _outline(detector: Detector) -> Outline:
    return Outline(detector.shapes.strides(), isinstance(detector, DenseDetector), detector.largest_box)


def _teacher(run: Run, root: Path) -> Detector:
    teacher = build(run, len(_CLASSES), root).eval()
    with blaming(f"teacher: {run.model} fails on a {_WIDTH}×{_WIDTH} image"):
        # With its initial statistics, an untrained network's maps fade to zero, which no trained teacher's do.
        precise_bn(teacher, [torch.rand(2, 3, _WIDTH, _WIDTH)])
    return teacher


@torch.no_grad()
def _try_maps(detector: Detector, run: Run) -> None:
    """Anchors are placed by the declared strides, so a wrong one would train on misplaced boxes."""
    with blaming(f"model: {run.model} fails on a {_WIDTH}×{_HEIGHT} image"):
        neck = detector.eval().maps(torch.rand(1, 3, _HEIGHT, _WIDTH)).neck
        found = [tuple(level.shape[1:]) for level in neck]
        declared = [(width, -(-_HEIGHT // stride), -(-_WIDTH // stride)) for stride, width in detector.shapes.neck]
    if isinstance(detector, DenseDetector) and found != declared:
        raise InputError(
            f"model: on a {_WIDTH}×{_HEIGHT} image, the neck of {run.model} gives maps of (channels, height, width) "
            f"{found}, but its `shapes` say {declared}. Correct `shapes` or `maps`."
        )


def _try_training(run: Run, detector: Detector, teacher: Detector | None, classes: list[str], root: Path) -> None:
    """One batch with objects, and one with none."""
    small = run.model_copy(update={"train": run.train.model_copy(update={"image_size": _WIDTH, "crop": None})})
    side = _WIDTH
    if isinstance(run, Student):
        side = round(_WIDTH * run.teacher_zoom / 32) * 32
        small = small.model_copy(update={"distill": run.distill.model_copy(update={"teacher_size": side})})
    hardware = Hardware(torch.device("cpu"), "fp32", compiled=False, workers=0)
    with blaming("training cannot start"):
        objective = make_objective(small, detector, teacher, classes, hardware, root).train()
    freeze(detector, run.train.freeze)
    pixels, unchanged = torch.randint(256, (2, side, side, 3), dtype=torch.uint8), torch.tensor([[0.0, 1, 1]] * 2)
    for boxes, step in ((_BOXES, "a training step"), (_BOXES[:0], "a training step with no objects")):
        labels = Labels(boxes, np.arange(len(boxes)) % len(classes), np.zeros(len(boxes), bool))
        with blaming(f"{step} fails"):
            terms: dict[str, Tensor] = objective(collate(pixels, unchanged, [labels] * 2, objective.grid))
            for name, term in terms.items():
                if not term.isfinite():
                    raise InputError(f"in {step}, the loss term `{name}` is {term.item()}. Make it finite.")
                if len(boxes) and name in ("box", "distill") and not _has_gradient(term, detector):
                    raise InputError(
                        f"the loss term `{name}` has no gradient for the model, so it teaches nothing. "
                        "Look for a `detach()`, or for layers in `train.freeze` that it should train."
                    )
            torch.stack(list(terms.values())).sum().backward()
        if not all(value.grad is None or value.grad.isfinite().all() for value in objective.parameters()):
            raise InputError(f"in {step}, the gradient is not finite. Look for a division by, or a root of, zero.")


def _has_gradient(term: Tensor, detector: Detector) -> bool:
    weights = [value for value in detector.parameters() if value.requires_grad]
    gradients = torch.autograd.grad(term, weights, retain_graph=True, allow_unused=True) if term.requires_grad else ()
    return any(gradient is not None for gradient in gradients)


@torch.no_grad()
def _try_prediction(detector: Detector, run: Run) -> None:
    """As validation does: with a copy for the EMA, folded."""
    with blaming(f"model: {run.model} cannot predict on a {_WIDTH}×{_HEIGHT} image"):
        shape = tuple(fold(deepcopy(detector))(torch.rand(1, 3, _HEIGHT, _WIDTH)).shape)
    if len(shape) != 3 or shape[:2] != (1, 4 + detector.class_count):
        raise InputError(f"model: {run.model} predicts a tensor of shape {shape}, not (images, 4 + classes, boxes).")
