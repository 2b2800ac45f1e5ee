"""Inner-CIoU, from table 6 of the YOLO-DoS paper."""

from torch import Tensor

from detlab.train.losses.box_pair import BoxPair


def inner_ciou(predicted: Tensor, truth: Tensor, inner_ratio: float = 0.7) -> Tensor:
    """L_CIoU + IoU − IoU_inner, where IoU_inner is between the boxes scaled by `inner_ratio` about their centres."""
    pair = BoxPair.of(predicted, truth)
    return 1 - pair.iou(inner_ratio) + pair.ciou_penalty(pair.iou())
