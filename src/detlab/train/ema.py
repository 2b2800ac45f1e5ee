"""The exponential moving average (EMA) of a detector's weights, with Ultralytics' decay."""

import copy
import math

import torch
from torch import Tensor, nn

from detlab.models.detector import Detector

DECAY, RAMP = 0.9999, 2000


def _floats(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]


class Ema:
    """`model` follows a detector's weights and BatchNorm statistics. It is the model that a training stores.

    Args:
        detector: Already on its device.

    Example:
        >>> ema = Ema(detector)
        >>> ema.update(count=1)
    """

    def __init__(self, detector: Detector) -> None:
        self.model = copy.deepcopy(detector).eval().requires_grad_(False)
        self._pairs = _floats(self.model), _floats(detector)

    def update(self, count: int) -> None:
        """`count` is the number of updates, this one included. The decay rises with it, from 0."""
        torch._foreach_lerp_(*self._pairs, 1 - DECAY * (1 - math.exp(-count / RAMP)))
