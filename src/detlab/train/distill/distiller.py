"""Distillation from a frozen teacher: MGD (Yang et al., ECCV 2022), and Ultralytics' feature loss as its control."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detlab.models.detector import DenseDetector, Detector, Maps, MapShape
from detlab.models.folding import fold
from detlab.study.distill import DistillSettings
from detlab.train.distill.pairing import pair_maps

# Fast convolution kernels want channels in multiples of this.
_LANES = 8


class MaskedGeneration(nn.Module):
    """mean((G(M·align(S)) − T)²), where M hides pixels at random and G is 3×3, ReLU, 3×3."""

    def __init__(self, student: int, teacher: int, mask: float) -> None:
        super().__init__()
        self.mask = mask
        self.align = nn.Conv2d(student, teacher, 1)
        self.first = nn.Conv2d(teacher, teacher, 3, padding=1)
        self.second = nn.Conv2d(teacher, teacher, 3, padding=1)

    def generate(self, student: Tensor, kept: Tensor) -> Tensor:
        """G(kept·align(student)), with `align` multiplied into G's first kernel.

        A mask of whole pixels commutes with a 1×1 convolution, whose bias then acts on the mask as on one more
        channel. The first 3×3 so reads the student's few channels in place of the teacher's many.
        """
        spare = _LANES - student.shape[1] % _LANES
        masked = F.pad(student, (0, 0, 0, 0, 0, spare), value=1.0) * kept
        align = F.pad(
            torch.cat([self.align.weight.flatten(1), cast(Tensor, self.align.bias)[:, None]], 1), (0, spare - 1)
        )
        kernel = (self.first.weight.permute(0, 2, 3, 1) @ align).permute(0, 3, 1, 2)
        return self.second(F.conv2d(masked, kernel, self.first.bias, padding=1).relu_())

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        kept = torch.rand(student[:, :1].shape, device=student.device) >= self.mask
        return F.mse_loss(self.generate(student, kept.to(student.dtype)).float(), teacher.float())


class WeightedImitation(nn.Module):
    """Σ s·(P(S) − T)² / (C·Σ s), where P is 1×1, ReLU, 1×1 and s is the teacher's best class score at each pixel."""

    def __init__(self, student: int, teacher: int) -> None:
        super().__init__()
        self.project = nn.Sequential(
            nn.Conv2d(student, teacher, 1), nn.ReLU(inplace=True), nn.Conv2d(teacher, teacher, 1)
        )

    def forward(self, student: Tensor, teacher: Tensor, scores: Tensor) -> Tensor:
        error = F.mse_loss(self.project(student).float(), teacher.float(), reduction="none").sum(1)
        return (error * scores).sum() / (scores.sum() * teacher.shape[1] + 1e-9)


class Distiller(nn.Module):
    """The distillation term: its weight times the sum, over paired maps, of each one's mean error.

    Its parameters and state are the adapters alone. Whoever trains with it moves and casts `teacher`.
    """

    teacher: Detector

    def __init__(self, teacher: Detector, student_shapes: Maps[MapShape], settings: DistillSettings) -> None:
        super().__init__()
        self.weight = settings.weight
        self.by_scores = settings.method == "feature"
        self.needs_neck = "neck" in settings.parts
        # Not a submodule, so that neither `train()`, an optimiser nor a saved state can reach it.
        vars(self)["teacher"] = fold(teacher, keep_branches=self.by_scores)
        self.pairings = pair_maps(student_shapes.strides(), teacher.shapes.strides(), settings)
        self.adapters = nn.ModuleList()
        for part, own, taught in self.pairings:
            widths = getattr(student_shapes, part)[own].channels, getattr(teacher.shapes, part)[taught].channels
            self.adapters.append(
                WeightedImitation(*widths) if self.by_scores else MaskedGeneration(*widths, settings.mask)
            )

    def forward(self, images: Tensor, student_maps: Maps[Tensor]) -> Tensor:
        with torch.no_grad():
            maps = self.teacher.maps(images.to(next(self.teacher.parameters()).dtype), neck=self.needs_neck)
        terms = []
        for adapter, (part, own, taught) in zip(self.adapters, self.pairings, strict=True):
            target = getattr(maps, part)[taught]
            scores = [self._scores(target, taught)] if self.by_scores else []
            terms.append(adapter(getattr(student_maps, part)[own], target, *scores))
        return self.weight * torch.stack(terms).sum()

    @torch.no_grad()
    def _scores(self, features: Tensor, level: int) -> Tensor:
        """(B, H, W). Ultralytics averages the logits of an NMS-free teacher's two branches."""
        logits = [branch["cls_head"][level](features) for branch in cast(DenseDetector, self.teacher).branches]
        return torch.stack(logits).float().mean(0).amax(1).sigmoid()
