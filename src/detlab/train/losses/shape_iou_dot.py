"""Shape-IoU with dot distance, from table 6 of the YOLO-DoS paper."""

import torch
from torch import Tensor

from detlab.train.losses.box_pair import BoxPair, saturate


def shape_iou_dot(predicted: Tensor, truth: Tensor, nwd_constant: float = 12.8) -> Tensor:
    """0.7·(1 − IoU + (hh·Δx² + ww·Δy²)/c² + Ω/2) + 0.3·(1 − exp(−ρ/C)), where Ω = Σ (1 − exp(−ω))⁴."""
    pair = BoxPair.of(predicted, truth)
    weights = pair.shape_weights()
    distance = (weights * pair.offset.square()).sum(1) / pair.diagonal_squared()
    omega = weights * (pair.size - pair.true_size).abs() / pair.size.maximum(pair.true_size)
    shape_iou = 1 - pair.iou() + distance + saturate(omega).pow(4).sum(1) / 2
    dot = saturate(torch.linalg.vector_norm(pair.offset, dim=1) / nwd_constant)
    return 0.7 * shape_iou + 0.3 * dot
