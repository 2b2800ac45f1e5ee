"""The small interface through which training, distillation and export meet any architecture."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

from torch import Tensor, nn

T = TypeVar("T")


class MapShape(NamedTuple):
    stride: int
    channels: int


class Maps(NamedTuple, Generic[T]):
    """Feature maps, finest first. The neck's are the ones that the head reads."""

    backbone: list[T]
    neck: list[T]


class Detector(nn.Module, ABC):
    """Images are (B, 3, H, W), RGB in 0…1, with sides that are multiples of 32."""

    class_count: int
    shapes: Maps[MapShape]
    nms_free: bool = False
    """Whether `forward` already gives one box for each object."""
    gains_from_cpu_bf16: bool = True

    @abstractmethod
    def maps(self, images: Tensor, neck: bool = True) -> Maps[Tensor]:
        """Runs no head, and with `neck=False` nothing past the last backbone map."""

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """(B, 4 + classes, candidates): centre x, centre y, width, height in pixels, then class probabilities."""


class DenseDetector(Detector):
    """Ends in an Ultralytics `Detect` head, and trains on detlab's assigner and losses."""

    @property
    @abstractmethod
    def head(self) -> Any:
        """A `Detect`, whose `one2many` (and any `one2one`) branches take the neck's maps."""


class SelfTrainingDetector(Detector):
    """Brings its own assignment and losses, as torchvision's detectors do."""

    @abstractmethod
    def losses(
        self, images: Tensor, boxes: list[Tensor], labels: list[Tensor]
    ) -> tuple[dict[str, Tensor], Maps[Tensor]]:
        """Each term as a mean over the batch, from each image's x1, y1, x2, y2 boxes and class indices."""
