"""The small interface through which training, distillation and export meet any architecture."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from ultralytics.utils.tal import dist2bbox, make_anchors

T = TypeVar("T")


class MapShape(NamedTuple):
    stride: int
    channels: int


class Maps(NamedTuple, Generic[T]):
    """Feature maps, finest first. The neck's are the ones that the head reads."""

    backbone: list[T]
    neck: list[T]

    def strides(self: "Maps[MapShape]") -> dict[str, list[int]]:
        return {part: [shape.stride for shape in shapes] for part, shapes in self._asdict().items()}


class Part(NamedTuple):
    """A submodule's path, and its role. Starting weights move only between parts of the same role."""

    path: str
    role: str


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

    def parts(self) -> list[Part]:
        """In order. A role starts with `backbone`, `neck`, `head`, or `classes` for weights tied to the classes."""
        return [Part("", "backbone")]


class DenseDetector(Detector):
    """Ends in an Ultralytics `Detect` head, and trains on detlab's assigner and losses."""

    @property
    @abstractmethod
    def head(self) -> Any:
        """A `Detect`, whose `one2many` (and any `one2one`) branches take the neck's maps."""

    @property
    def branches(self) -> list[dict[str, Any]]:
        """The head's branches that exist, with the one that predicts last."""
        found = [self.head.one2many, *([self.head.one2one] if hasattr(self.head, "one2one_cv2") else [])]
        return [branch for branch in found if branch["box_head"] is not None]

    def forward(self, images: Tensor) -> Tensor:
        neck = self.maps(images).neck
        raw = self.head.forward_head(neck, **self.branches[-1])
        points, strides = make_anchors(neck, [shape.stride for shape in self.shapes.neck])
        boxes = dist2bbox(self.head.dfl(raw["boxes"]), points.T[None], xywh=True, dim=1) * strides.T
        return torch.cat([boxes, raw["scores"].sigmoid()], 1)

    def parts(self) -> list[Part]:
        head = next(path for path, module in self.named_modules() if module is self.head)
        parts = self.body_parts()
        for name, levels in self.head.named_children():
            if not isinstance(levels, nn.ModuleList):
                continue
            for index, shape in enumerate(self.shapes.neck):
                parts.append(Part(f"{head}.{name}.{index}", f"head {name} {shape.stride}"))
                if name.endswith("cv3"):
                    parts.append(Part(f"{head}.{name}.{index}.2", f"classes {name} {shape.stride}"))
        return parts

    def body_parts(self) -> list[Part]:
        """The parts before the head."""
        return super().parts()


class SelfTrainingDetector(Detector):
    """Brings its own assignment and losses, as torchvision's detectors do."""

    @abstractmethod
    def losses(
        self, images: Tensor, boxes: list[Tensor], labels: list[Tensor]
    ) -> tuple[dict[str, Tensor], Maps[Tensor]]:
        """Each term as a mean over the batch, from each image's x1, y1, x2, y2 boxes and class indices."""
