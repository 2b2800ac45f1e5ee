"""A detection head for a detector that no YAML describes."""

from typing import Any

import torch
from ultralytics.nn.modules import Detect

from detlab.models.detector import MapShape


class Head(Detect):
    """YOLO11's head over maps of the given shapes."""

    # `parse_model` sets this on `Detect` itself, to suit whichever model it built last.
    legacy = False

    def __init__(self, class_count: int, shapes: list[MapShape]) -> None:
        super().__init__(class_count, ch=[shape.channels for shape in shapes])
        self.stride: Any = torch.tensor([float(shape.stride) for shape in shapes])
        self.bias_init()
