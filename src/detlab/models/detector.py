"""The small interface through which training, distillation and export meet any architecture."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from ultralytics.utils.tal import dist2bbox, make_anchors


class MapShape(NamedTuple):
    stride: int
    channels: int


class Maps[T](NamedTuple):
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
    """Any detector. Images are (B, 3, H, W), RGB in 0…1, with sides that are multiples of 32.

    To write one, subclass `DenseDetector` or `SelfTrainingDetector`, and set `class_count` and `shapes`.
    """

    class_count: int
    shapes: Maps[MapShape]
    """The stride and the channels of each map that `maps` returns."""
    nms_free: bool = False
    """Whether `forward` already gives one box for each object."""
    gains_from_cpu_bf16: bool = True
    class_names: list[str] | None = None
    """Set when a trained model is loaded."""
    used_options: frozenset[str] = frozenset()
    """Set by `build`: the run's options that the model or its blocks took."""
    uses_plugin: bool = False
    """Set by `build`: whether the model or one of its blocks is a plugin's code."""

    @property
    def largest_box(self) -> float | None:
        """The longest side of a box that it can predict, in input pixels. None if there is no limit."""
        return None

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
    """Ends in an Ultralytics `Detect` head, and trains on detlab's assigner and losses.

    Example:
        class Patches(DenseDetector):
            def __init__(self, class_count):
                super().__init__()
                self.class_count, self.shapes = class_count, Maps([MapShape(16, 64)], [MapShape(16, 64)])
                self.body, self.detect = nn.Conv2d(3, 64, 16, 16), Head(class_count, self.shapes.neck)

            @property
            def head(self):
                return self.detect

            def maps(self, images, neck=True):
                x = self.body(images)
                return Maps([x], [x] if neck else [])
    """

    @property
    @abstractmethod
    def head(self) -> Any:
        """A `Detect`, whose `one2many` (and any `one2one`) branches take the neck's maps."""

    @property
    def branches(self) -> list[dict[str, Any]]:
        """The head's branches that exist, with the one that predicts last."""
        found = [self.head.one2many, *([self.head.one2one] if hasattr(self.head, "one2one_cv2") else [])]
        return [branch for branch in found if branch["box_head"] is not None]

    @property
    def box_bins(self) -> tuple[float, ...]:
        """The distance from the anchor that each bin of a box's side stands for, in strides.

        A head with a single bin predicts the distance itself.
        """
        return tuple(getattr(self.head, "box_bins", range(self.head.reg_max)))

    @property
    def largest_box(self) -> float | None:
        coarsest = max(shape.stride for shape in self.shapes.neck)
        return 2 * self.box_bins[-1] * coarsest if len(self.box_bins) > 1 else None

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
