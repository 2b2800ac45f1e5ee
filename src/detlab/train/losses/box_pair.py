"""The geometry that the box losses share: predicted boxes, each beside its ground truth."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

# In pixels. Gradients grow as one over a side, and must still fit FP16 for an empty box.
_SHORTEST_SIDE = 0.01


class BoxPair(NamedTuple):
    """The offset between the centres, and both sizes. Each is (n, 2), as x and y, in FP32."""

    offset: Tensor
    size: Tensor
    true_size: Tensor

    @classmethod
    def of(cls, predicted: Tensor, truth: Tensor) -> "BoxPair":
        predicted, truth = predicted.float(), truth.float()
        shift = predicted - truth
        size, true_size = ((box[:, 2:] - box[:, :2]).clamp(min=_SHORTEST_SIDE) for box in (predicted, truth))
        return cls((shift[:, :2] + shift[:, 2:]) / 2, size, true_size)

    def iou(self, ratio: float = 1.0) -> Tensor:
        """Of the boxes scaled by `ratio` about their centres."""
        size, true_size = self.size * ratio, self.true_size * ratio
        overlap = ((size + true_size) / 2 - self.offset.abs()).minimum(size.minimum(true_size)).clamp(min=0)
        return _area(overlap) / (_area(size) + _area(true_size) - _area(overlap))

    def diagonal_squared(self) -> Tensor:
        """Of the smallest box that holds both."""
        hull = ((self.size + self.true_size) / 2 + self.offset.abs()).maximum(self.size.maximum(self.true_size))
        return hull.square().sum(1)

    def shape_weights(self) -> Tensor:
        """hh for x and ww for y: 2h/(w + h) and 2w/(w + h) of the ground-truth box."""
        return 2 * self.true_size.flip(1) / self.true_size.sum(1, keepdim=True)

    def ciou_penalty(self, iou: Tensor) -> Tensor:
        """ρ²/c² + αv."""
        angle, true_angle = (torch.atan2(size[:, 0], size[:, 1]) for size in (self.size, self.true_size))
        v = 4 / math.pi**2 * (true_angle - angle).square()
        alpha = (v / (1 - iou + v + 1e-7)).detach()
        return self.offset.square().sum(1) / self.diagonal_squared() + alpha * v


def _area(size: Tensor) -> Tensor:
    # The gradient of `prod` asks the host whether any factor is zero.
    return size[:, 0] * size[:, 1]


def saturate(distance: Tensor) -> Tensor:
    """1 − exp(−distance), exact for small ones."""
    return -torch.expm1(-distance)
