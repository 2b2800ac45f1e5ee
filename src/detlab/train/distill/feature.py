"""The feature distillation of Ultralytics' `distill_model=`, as a baseline for other methods."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detlab.train.distill.outputs import MapPair, Outputs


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


class FeatureImitation(nn.ModuleList):
    """The sum of each neck map's loss. The teacher's scores only say where objects are, so its classes may be any."""

    def __init__(self, pairs: list[MapPair]) -> None:
        super().__init__(WeightedImitation(pair.student_channels, pair.teacher_channels) for pair in pairs)

    def forward(self, student: Outputs, teacher: Outputs) -> Tensor:
        levels = zip(self, student.maps, teacher.maps, teacher.confidence(), strict=True)
        return torch.stack([adapter(own, target, scores) for adapter, own, target, scores in levels]).sum()
