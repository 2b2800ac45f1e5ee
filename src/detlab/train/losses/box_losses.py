"""The box losses of YOLO-DoS's table 6. Each takes (n, 4) x1, y1, x2, y2 in input pixels, and gives (n,) in FP32."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from detlab.study.model import ModelSettings

# In pixels. Gradients grow as one over a side, and must still fit FP16 for an empty box.
_SHORTEST_SIDE = 0.01
_NWD_CONSTANT = 12.8
_PRINTED_CONSTANT = 300.0


class _Pair(NamedTuple):
    """Each (n, 2), as x and y."""

    offset: Tensor
    size: Tensor
    true_size: Tensor

    @classmethod
    def of(cls, predicted: Tensor, truth: Tensor) -> "_Pair":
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
        """hh for x and ww for y: 2h/(w + h) and 2w/(w + h) of the true box."""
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


def _saturate(distance: Tensor) -> Tensor:
    """1 − exp(−distance), exact for small ones."""
    return -torch.expm1(-distance)


def ciou(predicted: Tensor, truth: Tensor, settings: ModelSettings) -> Tensor:
    """1 − IoU + ρ²/c² + αv."""
    pair = _Pair.of(predicted, truth)
    iou = pair.iou()
    return 1 - iou + pair.ciou_penalty(iou)


def inner_ciou(predicted: Tensor, truth: Tensor, settings: ModelSettings) -> Tensor:
    """L_CIoU + IoU − IoU_inner."""
    pair = _Pair.of(predicted, truth)
    return 1 - pair.iou(settings.inner_ratio) + pair.ciou_penalty(pair.iou())


def shape_iou_dot(predicted: Tensor, truth: Tensor, settings: ModelSettings) -> Tensor:
    """0.7·(1 − IoU + (hh·Δx² + ww·Δy²)/c² + Ω/2) + 0.3·(1 − exp(−ρ/C)), where Ω = Σ (1 − exp(−ω))⁴."""
    pair = _Pair.of(predicted, truth)
    weights = pair.shape_weights()
    distance = (weights * pair.offset.square()).sum(1) / pair.diagonal_squared()
    omega = weights * (pair.size - pair.true_size).abs() / pair.size.maximum(pair.true_size)
    shape_iou = 1 - pair.iou() + distance + _saturate(omega).pow(4).sum(1) / 2
    dot = _saturate(torch.linalg.vector_norm(pair.offset, dim=1) / (settings.nwd_constant or _NWD_CONSTANT))
    return 0.7 * shape_iou + 0.3 * dot


def shape_nwd(predicted: Tensor, truth: Tensor, settings: ModelSettings) -> Tensor:
    """1 − exp(−sqrt(hh·Δx² + ww·Δy² + (Δw² + Δh²)/4) / C)."""
    pair = _Pair.of(predicted, truth)
    terms = torch.cat([pair.shape_weights().sqrt() * pair.offset, (pair.size - pair.true_size) / 2], 1)
    # Unlike a square root of a sum, a norm has a finite gradient at zero.
    return _saturate(torch.linalg.vector_norm(terms, dim=1) / (settings.nwd_constant or _NWD_CONSTANT))


def shape_nwd_printed(predicted: Tensor, truth: Tensor, settings: ModelSettings) -> Tensor:
    """1 − exp(−d/c), with d = hh·(Δx/c)² + ww·(Δy/c)² + (Δw² + Δh²)/8."""
    pair, c = _Pair.of(predicted, truth), settings.nwd_constant or _PRINTED_CONSTANT
    d = pair.shape_weights() * (pair.offset / c).square() + (pair.size - pair.true_size).square() / 8
    return _saturate(d.sum(1) / c)


BOX_LOSSES: dict[str, Callable[[Tensor, Tensor, ModelSettings], Tensor]] = {
    "ciou": ciou,
    "inner-ciou": inner_ciou,
    "shape-iou-dot": shape_iou_dot,
    "shape-nwd": shape_nwd,
    "shape-nwd-printed": shape_nwd_printed,
}
