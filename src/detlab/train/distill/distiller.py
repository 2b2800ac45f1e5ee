"""Runs a frozen teacher beside its student, and gives both models' outputs to the distillation methods."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detlab.data.classes import match_classes
from detlab.errors import InputError
from detlab.models.detector import DenseDetector, Detector, Maps
from detlab.models.folding import fold
from detlab.study.schema import Student
from detlab.train.distill.outputs import HeadLayout, MapPair, Outputs, standardize
from detlab.train.distill.pairing import Pairing, pair_levels, pair_maps, stride_ratio
from detlab.train.losses.detection_loss import Logits


class _Term(NamedTuple):
    weight: float
    pairings: list[Pairing]
    method: Callable[[Outputs, Outputs], Tensor]
    normalizes: bool


class Distiller(nn.Module):
    """The distillation term: the sum of what each method returns, times its weight.

    Its parameters and state are those of the methods alone. Whoever trains with it moves and casts `teacher`.
    """

    teacher: Detector

    def __init__(
        self,
        methods: Mapping[str, partial[Any]],
        student: Detector,
        teacher: Detector,
        classes: list[str],
        run: Student,
    ) -> None:
        """`methods` come from `detlab.train.parts.distill_methods`. `classes` are the student's."""
        super().__init__()
        self.needs_neck = any("neck" in term.parts for term in run.distill.terms)
        # Not a submodule, so that neither `train()`, an optimiser nor a saved state can reach it.
        vars(self)["teacher"] = fold(teacher, keep_branches=True)
        strides, zoom = (student.shapes.strides(), teacher.shapes.strides()), run.teacher_zoom
        levels = pair_levels(*strides, "neck", zoom)
        own_levels, other_levels = [each.student for each in levels], [each.teacher for each in levels]
        # A teacher that was built and never stored has no names. It was built for the student's classes.
        shared = match_classes(classes, teacher.class_names or classes[: teacher.class_count]).pairs
        grid: list[float] = [student.shapes.neck[level].stride for level in own_levels]
        self.student_head = HeadLayout("student", student, own_levels, [i for i, _ in shared], grid)
        self.teacher_head = HeadLayout(
            "teacher", teacher, other_levels, [i for _, i in shared], grid, stride_ratio(zoom) / zoom
        )
        finer = list(range(min(other_levels, default=0)))
        seen_at = [teacher.shapes.neck[level].stride / zoom for level in finer]
        self.finer_head = HeadLayout("teacher", teacher, finer, [i for _, i in shared], seen_at)
        self.terms: list[_Term] = []
        comparable = shared and levels and self.student_head.branch_count and self.teacher_head.branch_count
        self.leaves_out_head = not comparable and any(map(run.distill.is_optional, run.distill.methods))
        for name, weight, parts, normalizes in run.distill.terms:
            if self.leaves_out_head and run.distill.is_optional(name):
                continue
            pairings, pairs = pair_maps(*strides, parts, zoom), []
            for part, own, other in pairings:
                stride, channels = getattr(student.shapes, part)[own]
                pairs.append(MapPair(part, stride, channels, getattr(teacher.shapes, part)[other].channels))
            method = methods[name](pairs) if inspect.isclass(methods[name].func) else methods[name]
            self.terms.append(_Term(weight, pairings, method, normalizes))
        modules = [term.method for term in self.terms if isinstance(term.method, nn.Module)]
        # Stored resume states have a single method's weights under this name.
        self.adapters = modules[0] if len(modules) == 1 else nn.ModuleList(modules)

    def forward(self, images: Tensor, maps: Maps[Tensor], branches: Sequence[Logits] = ()) -> Tensor:
        """`images` are as the teacher sees them. `maps` and `branches` are what the student computed."""
        images = images.to(next(self.teacher.parameters()).dtype)
        with torch.no_grad():
            targets = self.teacher.maps(images, neck=self.needs_neck)
        heads: dict[tuple[str, int], list[Tensor]] = {}
        necks = [targets.neck] if self.needs_neck else []

        def read_student(layers: str, branch: int) -> list[Tensor]:
            rows = branches[branch].sides if layers == "box_head" else branches[branch].classes
            sizes = [level.shape[2:] for level in maps.neck]
            levels = rows.unflatten(0, (len(images), -1)).split([height * width for height, width in sizes], 1)
            return [levels[level].unflatten(1, sizes[level]).permute(0, 3, 1, 2) for level in self.student_head.levels]

        def run_teacher(levels: list[int], layers: str, branch: int) -> list[Tensor]:
            with torch.no_grad():
                if not necks:
                    necks.append(self.teacher.maps(images).neck)
                head = cast(DenseDetector, self.teacher).branches[branch][layers]
                return [head[level](necks[0][level]) for level in levels]

        def read_teacher(layers: str, branch: int) -> list[Tensor]:
            if (layers, branch) not in heads:
                grids = [maps.neck[level] for level in self.student_head.levels]
                heads[layers, branch] = list(map(_fit, run_teacher(self.teacher_head.levels, layers, branch), grids))
            return heads[layers, branch]

        def read_finer(layers: str, branch: int) -> list[Tensor]:
            return run_teacher(self.finer_head.levels, layers, branch)

        terms, finer = [], Outputs([], self.finer_head, read_finer) if self.finer_head.levels else None
        for weight, pairings, method, normalizes in self.terms:
            own_maps = [getattr(maps, part)[own] for part, own, _ in pairings]
            other_maps = map(_fit, (getattr(targets, part)[other] for part, _, other in pairings), own_maps)
            other_maps = map(standardize, other_maps) if normalizes else other_maps
            term = method(
                Outputs(own_maps, self.student_head, read_student),
                Outputs(list(other_maps), self.teacher_head, read_teacher, finer),
            )
            if not isinstance(term, Tensor) or term.ndim:
                found = f"shape {tuple(term.shape)}" if isinstance(term, Tensor) else repr(term)
                raise InputError(f"distill.method: it gave {found}. Return a tensor with one number, of shape ().")
            terms.append(weight * term.float())
        return torch.stack(terms).sum()


def _fit(teacher: Tensor, student: Tensor) -> Tensor:
    """The teacher's map on the student's grid. The two differ where the zoom is no power of two."""
    size = student.shape[2:]
    return teacher if teacher.shape[2:] == size else F.interpolate(teacher, size, mode="bilinear")
