"""Shape-NWD, the shape-weighted normalised Wasserstein distance. It is YOLO-DoS's box loss."""

import torch
from torch import Tensor

from detlab.train.losses.box_pair import BoxPair, saturate


def shape_nwd(predicted: Tensor, truth: Tensor, nwd_constant: float = 12.8) -> Tensor:
    """1 − exp(−sqrt(hh·Δx² + ww·Δy² + (Δw² + Δh²)/4) / C)."""
    pair = BoxPair.of(predicted, truth)
    terms = torch.cat([pair.shape_weights().sqrt() * pair.offset, (pair.size - pair.true_size) / 2], 1)
    # Unlike a square root of a sum, a norm has a finite gradient at zero.
    return saturate(torch.linalg.vector_norm(terms, dim=1) / nwd_constant)
