"""Task-aligned assignment (Feng et al., TOOD, 2021) over only the anchors that lie inside each box.

It assigns as Ultralytics' does, which fills batch × boxes × anchors tensors. Here the loader lists the real pairs, so
memory follows their number, and every shape is known before the step: the device is never asked for one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from ultralytics.utils.metrics import bbox_iou

Ints = NDArray[np.int64]
SCORE_POWER, OVERLAP_POWER, EPSILON = 0.5, 6.0, 1e-9
MOST_PICKS = 10


@dataclass(frozen=True)
class Grid:
    """The anchors of one image: the centre of each cell of each level, row by row."""

    strides: tuple[int, ...]
    width: int
    height: int

    @cached_property
    def anchors(self) -> NDArray[np.float32]:
        """(anchors, 3): x, y and stride, in pixels."""
        levels = []
        for stride in self.strides:
            y, x = (np.mgrid[: self.height // stride, : self.width // stride].reshape(2, -1) + 0.5) * stride
            levels.append(np.column_stack([x, y, np.full_like(x, stride)]))
        return np.concatenate(levels, dtype=np.float32)

    def inside(self, boxes: NDArray[np.float32]) -> tuple[Ints, Ints]:
        """Each pair of a box and an anchor strictly inside it, as two columns in the order of the boxes."""
        strides = np.array(self.strides)[:, None]
        cells = np.array([self.width, self.height]) // strides
        first = (np.floor(boxes[:, None, :2] / strides - 0.5) + 1).clip(0, cells).astype(np.int64)
        spans = (np.ceil(boxes[:, None, 2:] / strides - 0.5).clip(0, cells).astype(np.int64) - first).clip(0)
        level_starts = np.cumsum(cells.prod(1)) - cells.prod(1)
        corners = (level_starts + first[..., 1] * cells[:, 0] + first[..., 0]).ravel()
        block, place = _enumerate(spans.prod(2).ravel())
        row, column = np.divmod(place, spans[..., 0].ravel()[block])
        box, level = np.divmod(block, len(strides))
        return box, corners[block] + row * cells[level, 0] + column


def _enumerate(counts: Ints) -> tuple[Ints, Ints]:
    """For groups of these sizes laid end to end: each member's group, and its place in the group."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


class Pairs(NamedTuple):
    box: Tensor
    """(pairs,), ascending."""
    anchor: Tensor
    """(pairs,): counted through the whole batch."""
    leaders: Tensor
    """(slots,): where each box's first MOST_PICKS pairs are."""
    rank: Tensor
    """(slots,): each leader's place among its box's pairs."""


def list_pairs(grid: Grid, boxes: NDArray[np.float32], images: Ints) -> Pairs:
    """`boxes` are x1, y1, x2, y2, and `images` says which image of the batch each is in."""
    # A box too small to be sure of an anchor is widened for this search only.
    least = grid.strides[min(1, len(grid.strides) - 1)]
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(boxes[:, 2:] - boxes[:, :2], least)
    box, anchor = grid.inside(np.hstack([centres - sides / 2, centres + sides / 2]))
    _, rank = _enumerate(np.bincount(box, minlength=len(boxes)))
    leaders = np.flatnonzero(rank < MOST_PICKS)
    return Pairs(*map(torch.from_numpy, (box, anchor + images[box] * len(grid.anchors), leaders, rank[leaders])))


class Assignment(NamedTuple):
    """One row for each slot. Rows that are not `positive` are padding, with a quality of zero."""

    anchor: Tensor
    box: Tensor
    positive: Tensor
    quality: Tensor
    """The target for the class's score, and the weight of the box's loss."""


def _best(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """For each member, the index of the first member of its group with the group's highest value."""
    highest = values.new_zeros(count).scatter_reduce_(0, groups, values, "amax", include_self=False)
    indices = torch.arange(len(values), device=values.device).masked_fill_(values < highest[groups], len(values))
    return indices.new_zeros(count).scatter_reduce_(0, groups, indices, "amin", include_self=False)[groups]


@torch.no_grad()
def assign(
    pairs: Pairs, truth: Tensor, scores: Tensor, predicted: Tensor, anchor_count: int, picks: int, single: bool = False
) -> Assignment:
    """Each box picks its best-aligned anchors; one that is picked twice goes to the box that it overlaps most.

    `scores` (the probability of the box's class) and `predicted` have a row for each pair. With `single`, each box
    then keeps only its best anchor, as heads that need no NMS are taught.
    """
    overlap = bbox_iou(truth[pairs.box], predicted, xywh=False, CIoU=True).squeeze(1).nan_to_num_(0).clamp_(0)
    alignment = (scores.pow(SCORE_POWER) * overlap.pow(OVERLAP_POWER)).nan_to_num_(0)
    # A non-negative float orders as its bits do, so one sort orders by box and then by falling alignment.
    picked = ((pairs.box << 32) - alignment.view(torch.int32)).argsort(stable=True)[pairs.leaders]
    anchor = pairs.anchor[picked]
    chosen = (pairs.rank < picks) & (alignment[picked] > 0)

    votes = anchor.new_zeros(anchor_count).index_add_(0, anchor, chosen.long())[anchor]
    pair = torch.where(votes > 1, _best(overlap, pairs.anchor, anchor_count)[picked], picked)
    slots = torch.arange(len(picked), device=picked.device)
    positive = chosen & (_best(chosen.float(), anchor, anchor_count) == slots)
    box = pairs.box[pair]
    if single:
        positive &= _best(torch.where(positive, alignment[pair], -1), box, len(truth)) == slots

    alignment, overlap = alignment[pair] * positive, overlap[pair] * positive
    best_alignment, best_overlap = (values[_best(values, box, len(truth))] for values in (alignment, overlap))
    return Assignment(anchor, box, positive, alignment * best_overlap / (best_alignment + EPSILON))
