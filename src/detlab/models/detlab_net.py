"""detlab-n and detlab-s, detlab's own general detectors: a pretrained timm backbone, a top-down neck, YOLO11's head.

docs/models.md gives the reasons for the design.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import Bottleneck, Conv
from ultralytics.utils.torch_utils import initialize_weights

from detlab.models.backbones.timm_backbone import TimmBackbone
from detlab.models.built_in import BACKBONE_STRIDES, BUILT_IN, WIDE_BINS
from detlab.models.detector import DenseDetector, Maps, MapShape, Part
from detlab.models.head import Head
from detlab.study.model import ModelSettings

_WIDTHS = {"n": {4: 48, 8: 64, 16: 128, 32: 128}, "s": {4: 64, 8: 128, 16: 192, 32: 256}}


class TopDownNeck(nn.ModuleDict):
    """P32 = conv1×1(C32), and each finer P = bottleneck(conv1×1([upsample(the coarser P), C])). Keyed by stride."""

    def __init__(self, inputs: list[MapShape], widths: dict[int, int]) -> None:
        super().__init__()
        for stride, channels in reversed(inputs):
            width, coarser = widths[stride], widths.get(2 * stride, 0)
            blocks = [Bottleneck(width, width)] if coarser else []
            self[str(stride)] = nn.Sequential(Conv(coarser + channels, width), *blocks)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Both lists are finest first. `maps` may start with finer maps than the neck reads."""
        levels: list[Tensor] = []
        for layer, x in zip(self.values(), reversed(maps), strict=False):
            levels.insert(0, layer(torch.cat([F.interpolate(levels[0], scale_factor=2.0), x], 1) if levels else x))
        return levels


class DetlabNet(DenseDetector):
    def __init__(self, class_count: int, settings: ModelSettings) -> None:
        super().__init__()
        self.class_count, widths = class_count, _WIDTHS[BUILT_IN[settings.model].scale]
        strides = [stride for stride in BACKBONE_STRIDES if stride >= min(settings.levels)]
        self.backbone = TimmBackbone(str(settings.timm_name), strides)
        self.neck = TopDownNeck([shape for shape in self.backbone.shapes if shape.stride in strides], widths)
        self._read = [strides.index(stride) for stride in settings.levels]
        self.shapes = Maps(self.backbone.shapes, [MapShape(stride, widths[stride]) for stride in settings.levels])
        self.detect = Head(class_count, self.shapes.neck, WIDE_BINS)
        for module in (self.neck, self.detect):  # The backbone's weights were trained with its own BatchNorm settings.
            initialize_weights(module)

    @property
    def head(self) -> Any:
        return self.detect

    def maps(self, images: Tensor, neck: bool = True) -> Maps[Tensor]:
        backbone = self.backbone(images)
        levels = self.neck(backbone) if neck else []
        return Maps(backbone, [levels[index] for index in self._read if neck])

    def body_parts(self) -> list[Part]:
        return self.backbone.parts("backbone") + [Part(f"neck.{stride}", f"neck {stride}") for stride in self.neck]
