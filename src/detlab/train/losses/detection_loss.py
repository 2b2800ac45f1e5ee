"""Ultralytics' detection loss, with the box terms computed only where an anchor is assigned."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from detlab.errors import InputError
from detlab.study.train import TrainSettings
from detlab.train.loader import Batch
from detlab.train.losses.assigner import MOST_PICKS, Grid, assign

ONE_TO_ONE_PICKS = 7


class Logits(NamedTuple):
    """One branch of a head, with a row for each anchor of the batch."""

    sides: Tensor
    """(anchors, 4 · bins): the distances to the box's left, top, right and bottom, in strides."""
    classes: Tensor
    as_background: Tensor
    """(anchors,): the class loss that the anchor has if it holds nothing."""


def run_branch(branch: dict[str, Any], maps: list[Tensor]) -> Logits:
    def rows(layers: Any) -> Tensor:
        levels = [layer(level).permute(0, 2, 3, 1).flatten(1, 2) for layer, level in zip(layers, maps, strict=True)]
        return torch.cat(levels, 1).flatten(0, 1)

    sides, classes = rows(branch["box_head"]), rows(branch["cls_head"])
    return Logits(sides, classes, functional.softplus(classes.float()).sum(1))


class DetectionLoss(nn.Module):
    anchors: Tensor
    size: Tensor
    bins: Tensor
    gaps: Tensor

    def __init__(
        self, grid: Grid, bins: Sequence[float], box_loss: Callable[[Tensor, Tensor], Tensor], settings: TrainSettings
    ) -> None:
        """`bins` are the head's `box_bins`. `box_loss` is a function such as `detlab.train.losses.ciou.ciou`."""
        super().__init__()
        self.box_loss, self.settings, self.last_bin = box_loss, settings, bins[-1]
        self.register_buffer("bins", torch.tensor(bins).float(), persistent=False)
        self.register_buffer("gaps", functional.pad(self.bins.diff(), (1, 1), value=1), persistent=False)
        self.register_buffer("anchors", torch.from_numpy(grid.anchors), persistent=False)
        self.register_buffer("size", torch.tensor([grid.width, grid.height] * 2), persistent=False)

    def forward(self, logits: Logits, batch: Batch, one_to_one: bool = False) -> dict[str, Tensor]:
        assert batch.pairs is not None and batch.background is not None
        pairs, class_count = batch.pairs, logits.classes.shape[1]

        def class_logits(anchor: Tensor, box: Tensor) -> Tensor:
            return logits.classes.flatten().index_select(0, anchor * class_count + batch.classes[box]).float()

        with torch.no_grad():
            scores = class_logits(pairs.anchor, pairs.box).sigmoid()
            predicted = self._decode(self._sides(logits, pairs.anchor), pairs.anchor)
        picks = ONE_TO_ONE_PICKS if one_to_one else MOST_PICKS
        anchor, box, positive, quality = assign(
            pairs, batch.boxes, scores, predicted, len(logits.classes), picks, single=one_to_one
        )

        # Binary cross-entropy is softplus(x) − target · x, and the target is zero but for each positive's class.
        counted = batch.background.index_add(0, anchor, positive.float()).clamp_(max=1)
        class_loss = (logits.as_background * counted).sum() - (class_logits(anchor, box) * quality).sum()
        sides, truth = self._sides(logits, anchor), batch.boxes[box]
        box_loss = self.box_loss(self._decode(sides, anchor), truth)
        if not isinstance(box_loss, Tensor) or box_loss.shape != quality.shape:
            # Any other shape would be broadcast, and would train on a wrong loss without an error.
            found = f"shape {tuple(box_loss.shape)}" if isinstance(box_loss, Tensor) else repr(box_loss)
            raise InputError(f"loss: it gave {found} for {len(truth)} boxes. Return one value a box, of shape (n,).")
        total = quality.sum().clamp(min=1)
        return {
            "box": self.settings.box * (box_loss * quality).sum() / total,
            "cls": self.settings.cls * class_loss / total,
            "dfl": self.settings.dfl * (self._side_loss(sides, truth, anchor) * quality).sum() / total,
        }

    @staticmethod
    def _sides(logits: Logits, anchor: Tensor) -> Tensor:
        return logits.sides.index_select(0, anchor).float().unflatten(1, (4, -1))

    def _decode(self, sides: Tensor, anchor: Tensor) -> Tensor:
        centre, stride = self.anchors[anchor % len(self.anchors)].split([2, 1], 1)
        distances = (sides.softmax(2) @ self.bins if len(self.bins) > 1 else sides.squeeze(2)) * stride
        return torch.cat([centre - distances[:, :2], centre + distances[:, 2:]], 1)

    def _side_loss(self, sides: Tensor, truth: Tensor, anchor: Tensor) -> Tensor:
        """The distribution focal loss or, for a head with one bin, the absolute error as a share of the image."""
        centre, stride = self.anchors[anchor % len(self.anchors)].split([2, 1], 1)
        distances = torch.cat([centre - truth[:, :2], truth[:, 2:] - centre], 1)
        if len(self.bins) == 1:
            return ((sides.squeeze(2) * stride - distances).abs() / self.size).mean(1)
        # The target is shared between the two bins around it, in proportion to how near each is.
        offsets = (distances / stride).clamp(0, self.last_bin - 0.01)[..., None] - self.bins
        shares = (1 - offsets.abs() / torch.where(offsets > 0, self.gaps[1:], self.gaps[:-1])).clamp(min=0)
        return -(sides.log_softmax(2) * shares).sum(2).mean(1)
