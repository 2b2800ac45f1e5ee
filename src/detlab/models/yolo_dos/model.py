"""YOLO-DoS: A Lightweight Small Object Detection Algorithm for UAV Drone Aerial Images.

The model is YOLO11n on a GhostNetV3 backbone, with Ghost-MSNFCA and DFC-PSIENet as switches.
The paper gives no wiring; docs/yolo-dos.md records this one, and where it departs from the text.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import C2PSA, SPPF, C3k2, Conv
from ultralytics.utils.torch_utils import initialize_weights

from detlab.models.backbones.ghostnet import ghostnet
from detlab.models.detector import DenseDetector, Maps, MapShape, Part
from detlab.models.head import Head
from detlab.models.yolo_dos.msnfca import Msnfca
from detlab.models.yolo_dos.psienet import PsieNet
from detlab.study.model import ModelSettings

_STAGES = 9
_READ_AFTER = (2, 4, 6, 8)


class GhostBackbone(nn.Module):
    """timm's GhostNetV3 without its 960-channel convolution, then YOLO11's SPPF and C2PSA."""

    shapes = (MapShape(4, 24), MapShape(8, 40), MapShape(16, 112), MapShape(32, 256))

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        network = ghostnet()
        stages = network.blocks[:_STAGES]
        ends = torch.tensor([len(stage) for stage in stages]).cumsum(0).tolist()
        self.taps = [ends[stage] - 1 for stage in _READ_AFTER]
        self.stem = nn.Sequential(network.conv_stem, network.bn1, network.act1)
        widths = [block.ghost2.out_chs for stage in stages for block in stage]
        self.blocks = nn.ModuleList(block for stage in stages for block in stage)
        pooling = SPPF(widths[-1], 256)
        # YOLO11's SPPF has this activation; the class's default is YOLO26's, which has none.
        pooling.cv1.act = nn.SiLU()
        self.top = nn.Sequential(pooling, C2PSA(256, 256))
        places = self.taps if settings.msnfca_placement == "maps" else range(len(widths))
        self.attention = nn.ModuleDict(
            {
                str(index): Msnfca(widths[index], settings.msnfca_branches, settings.dcam)
                for index in places
                if settings.is_on("msnfca")
            }
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        maps = []
        for index, block in enumerate(self.blocks):
            x = block(x)
            if str(index) in self.attention:
                x = self.attention[str(index)](x)
            if index in self.taps:
                maps.append(x)
        return [*maps[:-1], self.top(x)]


class PathAggregation(nn.Module):
    """YOLO11n's neck, for the baseline."""

    def __init__(self, inputs: list[MapShape]) -> None:
        super().__init__()
        _, p3, p4, p5 = (shape.channels for shape in inputs)
        self.shapes = [MapShape(8, 64), MapShape(16, 128), MapShape(32, 256)]
        self.up4, self.up3 = C3k2(p5 + p4, 128), C3k2(128 + p3, 64)
        self.down3, self.out4 = Conv(64, 64, 3, 2), C3k2(64 + 128, 128)
        self.down4, self.out5 = Conv(128, 128, 3, 2), C3k2(128 + p5, 256, c3k=True)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        _, p3, p4, p5 = maps
        middle = self.up4(torch.cat([F.interpolate(p5, scale_factor=2.0), p4], 1))
        out3 = self.up3(torch.cat([F.interpolate(middle, scale_factor=2.0), p3], 1))
        out4 = self.out4(torch.cat([self.down3(out3), middle], 1))
        return [out3, out4, self.out5(torch.cat([self.down4(out4), p5], 1))]


class YoloDos(DenseDetector):
    gains_from_cpu_bf16 = False

    def __init__(self, class_count: int, settings: ModelSettings) -> None:
        super().__init__()
        self.class_count = class_count
        self.backbone = GhostBackbone(settings)
        inputs = list(self.backbone.shapes)
        psienet = settings.is_on("psienet")
        self.neck = PsieNet(inputs, list(settings.levels), settings.fusion) if psienet else PathAggregation(inputs)
        self.shapes = Maps(inputs, self.neck.shapes)
        self.detect = Head(class_count, self.neck.shapes)
        initialize_weights(self)

    @property
    def head(self) -> Any:
        return self.detect

    def maps(self, images: Tensor, neck: bool = True) -> Maps[Tensor]:
        backbone = self.backbone(images)
        return Maps(backbone, self.neck(backbone) if neck else [])

    def body_parts(self) -> list[Part]:
        return [Part("backbone", "backbone"), Part("neck", "neck")]
