"""Distillation of a dense head's class scores and boxes, with the teacher's outputs as soft labels."""

import torch
from torch import Tensor
from torch.nn import functional as F

from detlab.train.distill.outputs import Outputs
from detlab.train.losses.ciou import ciou

BOX_WEIGHT = 5.0


def _rows(levels: list[Tensor]) -> Tensor:
    """(B, C, H, W) maps to (anchors, C)."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in levels])


def _targets(teacher: Outputs) -> tuple[list[Tensor], list[Tensor]]:
    """Class logits and boxes. In each cell of the finest level, the most confident of the teacher's finer anchors wins.

    Otherwise an object that the teacher finds at a stride which the student lacks would be taught as background.
    """
    logits, boxes = teacher.class_logits(), teacher.boxes()
    finer = zip(teacher.finer.class_logits(), teacher.finer.boxes(), strict=True) if teacher.finer else ()
    for outputs in finer:
        best, places = F.adaptive_max_pool2d(outputs[0].amax(1, keepdim=True), logits[0].shape[2:], return_indices=True)
        wins = best > logits[0].amax(1, keepdim=True)
        for levels, fine in zip((logits, boxes), outputs, strict=True):
            chosen = fine.flatten(2).gather(2, places.flatten(2).expand(-1, fine.shape[1], -1))
            levels[0] = torch.where(wins, chosen.view_as(levels[0]), levels[0])
    return logits, boxes


def head_outputs(student: Outputs, teacher: Outputs) -> Tensor:
    """(Σ KL(p ‖ q) / Σ s) + 5·(Σ s²·CIoU / Σ s²), over every anchor.

    p and q are the teacher's and the student's probability of each class that both have, and s is the highest p.
    """
    own, (target, target_boxes) = _rows(student.class_logits()), map(_rows, _targets(teacher))
    probabilities = target.sigmoid()
    divergence = F.softplus(own) - F.softplus(target) - probabilities * (own - target)
    scores = probabilities.amax(1)
    boxes = ciou(_rows(student.boxes()), target_boxes) * scores.square()
    return divergence.sum() / scores.sum().clamp(min=1) + BOX_WEIGHT * boxes.sum() / scores.square().sum().clamp(min=1)
