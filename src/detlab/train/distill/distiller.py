"""Runs a frozen teacher beside its student, and gives both models' outputs to a distillation method."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from detlab.data.classes import match_classes
from detlab.errors import InputError
from detlab.models.detector import DenseDetector, Detector, Maps
from detlab.models.folding import fold
from detlab.study.distill import DistillSettings
from detlab.train.distill.outputs import HeadLayout, MapPair, Outputs
from detlab.train.distill.pairing import pair_levels, pair_maps
from detlab.train.losses.detection_loss import Logits


class Distiller(nn.Module):
    """The distillation term: `distill.alpha` times what the method returns.

    Its parameters and state are those of the method alone. Whoever trains with it moves and casts `teacher`.
    """

    teacher: Detector

    def __init__(
        self, method: partial[Any], student: Detector, teacher: Detector, classes: list[str], settings: DistillSettings
    ) -> None:
        """`method` comes from `detlab.train.parts.distill_method`. `classes` are the student's."""
        super().__init__()
        self.weight = settings.weight
        self.needs_neck = "neck" in settings.parts
        # Not a submodule, so that neither `train()`, an optimiser nor a saved state can reach it.
        vars(self)["teacher"] = fold(teacher, keep_branches=True)
        strides = student.shapes.strides(), teacher.shapes.strides()
        self.pairings = pair_maps(*strides, settings)
        levels = pair_levels(*strides, "neck")
        # A teacher that was built and never stored has no names. It was built for the student's classes.
        shared = match_classes(classes, teacher.class_names or classes[: teacher.class_count]).pairs
        self.student_head = HeadLayout("student", student, [each.student for each in levels], [i for i, _ in shared])
        self.teacher_head = HeadLayout("teacher", teacher, [each.teacher for each in levels], [i for _, i in shared])
        pairs = []
        for part, own, other in self.pairings:
            stride, channels = getattr(student.shapes, part)[own]
            pairs.append(MapPair(part, stride, channels, getattr(teacher.shapes, part)[other].channels))
        # Stored resume states have the method's weights under this name.
        self.adapters = method(pairs) if inspect.isclass(method.func) else method

    def forward(self, images: Tensor, maps: Maps[Tensor], branches: Sequence[Logits] = ()) -> Tensor:
        """`maps` and `branches` are what the student computed from `images`."""
        images = images.to(next(self.teacher.parameters()).dtype)
        with torch.no_grad():
            targets = self.teacher.maps(images, neck=self.needs_neck)

        def read_student(layers: str, branch: int) -> list[Tensor]:
            rows = branches[branch].sides if layers == "box_head" else branches[branch].classes
            sizes = [level.shape[2:] for level in maps.neck]
            levels = rows.unflatten(0, (len(images), -1)).split([height * width for height, width in sizes], 1)
            return [levels[level].unflatten(1, sizes[level]).permute(0, 3, 1, 2) for level in self.student_head.levels]

        def read_teacher(layers: str, branch: int) -> list[Tensor]:
            with torch.no_grad():
                neck = targets.neck or self.teacher.maps(images).neck
                head = cast(DenseDetector, self.teacher).branches[branch][layers]
                return [head[level](neck[level]) for level in self.teacher_head.levels]

        term = self.adapters(
            Outputs([getattr(maps, part)[own] for part, own, _ in self.pairings], self.student_head, read_student),
            Outputs(
                [getattr(targets, part)[other] for part, _, other in self.pairings], self.teacher_head, read_teacher
            ),
        )
        if not isinstance(term, Tensor) or term.ndim:
            found = f"shape {tuple(term.shape)}" if isinstance(term, Tensor) else repr(term)
            raise InputError(f"distill.method: it gave {found}. Return a tensor that holds one number, of shape ().")
        return self.weight * term.float()
