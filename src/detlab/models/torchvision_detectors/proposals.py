"""The steps of an anchor-based detector's inference, with fixed shapes, so that every runtime can take them."""

from typing import Any

import torch
from torch import Tensor

# Each round settles one more link in a chain of overlapping boxes. Greedy NMS is where the rounds end.
_ROUNDS = 24
# Areas are taken in squares of this side, since 256² pixels already overflow FP16.
_CELL = 32


def decode(coder: Any, deltas: Tensor, anchors: Tensor, images: Tensor) -> Tensor:
    """Apply (..., 4) deltas as torchvision's `BoxCoder` does, giving x1, y1, x2, y2 inside the image."""
    deltas = deltas / deltas.new_tensor(coder.weights)
    size = anchors[..., 2:] - anchors[..., :2]
    centre = anchors[..., :2] + size * (deltas[..., :2] + 0.5)
    half = deltas[..., 2:].clamp(max=coder.bbox_xform_clip).exp() * (size / 2)
    corner = deltas.new_tensor([int(images.shape[3]), int(images.shape[2])] * 2)
    return torch.cat([centre - half, centre + half], -1).clamp(min=0).minimum(corner)


def take(rows: Tensor, index: Tensor) -> Tensor:
    """(B, N, 4) at (B, K) gives (B, K, 4)."""
    return rows.gather(1, index[..., None].expand(-1, -1, 4))


def area(boxes: Tensor) -> Tensor:
    """In units of `_CELL`², of boxes (..., 4); zero for one that is turned inside out."""
    size = ((boxes[..., 2:] - boxes[..., :2]) / _CELL).clamp(min=0)
    return size[..., 0] * size[..., 1]


def is_larger(boxes: Tensor, side: float) -> Tensor:
    """Whether each box has at least the area of a square of this side."""
    return area(boxes) >= (side / _CELL) ** 2


def survivors(boxes: Tensor, threshold: float) -> Tensor:
    """Cluster-NMS (Zheng et al., 2021) on boxes (B, K, 4), best first: (B, K) ones where a box is kept."""
    rows, columns = boxes[:, :, None], boxes[:, None]
    shared = area(torch.cat([rows[..., :2].maximum(columns[..., :2]), rows[..., 2:].minimum(columns[..., 2:])], 3))
    overlaps = (shared > threshold * (area(rows) + area(columns) - shared)).to(boxes.dtype).triu(1)
    kept = torch.ones_like(overlaps[:, :1])
    for _ in range(_ROUNDS):
        kept = (1 - kept @ overlaps).clamp(min=0)
    return kept[:, 0]


def as_candidates(boxes: Tensor, scores: Tensor) -> Tensor:
    """(B, N, 4) corners and (B, N, classes) as a detector's output."""
    centre, size = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    return torch.cat([centre, size, scores], 2).transpose(1, 2)
