"""Complete IoU, the box loss of Ultralytics' models."""

from torch import Tensor

from detlab.train.losses.box_pair import BoxPair


def ciou(predicted: Tensor, truth: Tensor) -> Tensor:
    """1 − IoU + ρ²/c² + αv."""
    pair = BoxPair.of(predicted, truth)
    iou = pair.iou()
    return 1 - iou + pair.ciou_penalty(iou)
