"""A detection head for a detector that no YAML describes."""

from collections.abc import Sequence
from typing import Any

import torch
from ultralytics.nn.modules import Detect

from detlab.models.detector import MapShape

# At first, a bin this many strides away or nearer is as likely as any other.
_NEAR = 7


class Head(Detect):
    """YOLO11's head over maps of the given shapes.

    Args:
        class_count: How many classes it detects.
        shapes: The stride and the channels of each map that it reads.
        box_bins: The distances from an anchor to a box's side that it chooses among, in strides, rising from 0.
            By default they are Ultralytics' 0 to 15.

    Example:
        head = Head(10, [MapShape(stride=8, channels=64), MapShape(stride=16, channels=128)])
    """

    # `parse_model` sets this on `Detect` itself, to suit whichever model it built last.
    legacy = False

    def __init__(self, class_count: int, shapes: list[MapShape], box_bins: Sequence[float] | None = None) -> None:
        self.box_bins, self._has_own_bins = tuple(box_bins or range(16)), box_bins is not None
        super().__init__(class_count, len(self.box_bins), ch=[shape.channels for shape in shapes])
        self.stride: Any = torch.tensor([float(shape.stride) for shape in shapes])
        for distances in self.dfl.parameters():
            distances.data.copy_(torch.tensor(self.box_bins).view_as(distances))
        self.bias_init()

    def bias_init(self) -> None:
        """Far bins start unlikely. Otherwise their mean would make every first box larger than the image."""
        super().bias_init()
        if self._has_own_bins:
            prior = -3 * (torch.tensor(self.box_bins) / _NEAR).clamp(min=1).log()
            for level in self.cv2:
                level[-1].bias.data += prior.repeat(4)
