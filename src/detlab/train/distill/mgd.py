"""Masked Generative Distillation (Yang et al., ECCV 2022), which YOLO-DoS is trained with."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detlab.train.distill.outputs import MapPair, Outputs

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


class Mgd(nn.ModuleList):
    """The sum of each paired map's loss. `mask` is the share of the student's pixels that is hidden."""

    def __init__(self, pairs: list[MapPair], mask: float) -> None:
        super().__init__(MaskedGeneration(pair.student_channels, pair.teacher_channels, mask) for pair in pairs)

    def forward(self, student: Outputs, teacher: Outputs) -> Tensor:
        levels = zip(self, student.maps, teacher.maps, strict=True)
        return torch.stack([adapter(own, target) for adapter, own, target in levels]).sum()
