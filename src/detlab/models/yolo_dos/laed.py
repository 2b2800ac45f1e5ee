"""YOLO-DoS's Lightweight and Efficient Detection head (section 3.3), made from any `Detect`."""

import math

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv
from ultralytics.utils.torch_utils import initialize_weights

from detlab.errors import InputError
from detlab.models.detector import DenseDetector
from detlab.study.model import ModelSettings


class Ghost(nn.Module):
    """Half of the channels from a 1×1 convolution, and the rest from those by a depthwise 3×3."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.primary = Conv(channels, channels // 2, 1)
        self.cheap = Conv(channels // 2, channels // 2, 3, g=channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        half = self.primary(x)
        return torch.cat([half, self.cheap(half)], 1)


def lighten_head(detector: DenseDetector, settings: ModelSettings) -> None:
    groups, widths = settings.laed_groups, [shape.channels for shape in detector.shapes.neck]
    if math.gcd(*widths) % groups:
        raise InputError(
            f"laed_groups: {groups} groups do not divide the head's channels ({', '.join(map(str, widths))}). "
            f"Use a divisor of {math.gcd(*widths)}."
        )
    for branch in detector.branches:
        for width, box, classes in zip(widths, branch["box_head"], branch["cls_head"], strict=True):
            box[1] = Ghost(box[2].in_channels)
            # Ultralytics widens this branch to the class count, which need not be a multiple of anything.
            hidden = math.ceil(classes[2].in_channels / groups) * groups
            classes[0] = Conv(width, hidden, 3, g=groups)
            classes[1] = Conv(hidden, hidden, 3, g=groups)
            classes[2] = nn.Conv2d(hidden, detector.class_count, 1)
    detector.head.bias_init()
    initialize_weights(detector.head)
