"""Channel-wise Knowledge Distillation for Dense Prediction (Shu et al., ICCV 2021)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detlab.train.distill.outputs import MapPair, Outputs


def channel_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """The mean of KL(φ(T) ‖ φ(S)) over the channels of (B, C, H, W) maps, where φ is a softmax over the pixels."""
    own, target = (each.float().flatten(2).log_softmax(2) for each in (student, teacher))
    return F.kl_div(own, target, reduction="none", log_target=True).sum(2).mean()


class ChannelWise(nn.ModuleList):
    """The sum of each paired map's divergence, after a 1×1 convolution to the teacher's width."""

    def __init__(self, pairs: list[MapPair]) -> None:
        super().__init__(nn.Conv2d(pair.student_channels, pair.teacher_channels, 1) for pair in pairs)

    def forward(self, student: Outputs, teacher: Outputs) -> Tensor:
        levels = zip(self, student.maps, teacher.maps, strict=True)
        return torch.stack([channel_divergence(align(own), target) for align, own, target in levels]).sum()
