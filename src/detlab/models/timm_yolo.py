"""The neck and head of a model YAML on a timm backbone."""

from typing import Any

from torch import Tensor, nn
from ultralytics.nn.modules import Conv
from ultralytics.utils.torch_utils import initialize_weights

from detlab.errors import InputError
from detlab.models.backbones.timm_backbone import TimmBackbone
from detlab.models.detector import Maps, Part
from detlab.models.yolo import Network, Yolo, input_of
from detlab.study.model import ModelSettings


class TimmYolo(Yolo):
    """Replaces the layers under the YAML's `backbone`, but for its pyramid pooling (SPPF) and what follows that.

    Where a later layer read a replaced one, it reads timm's map of that stride, through a 1×1 convolution that gives
    the same width. The neck and the head are therefore unchanged.
    """

    def __init__(self, network: Network, settings: ModelSettings) -> None:
        super().__init__(network)
        names = [layer[2] for layer in network.yaml["backbone"]]
        self._first_kept = next((index for index, name in enumerate(names) if name.startswith("SPP")), len(names))
        read = {index for layer in network.model[self._first_kept :] for index in _inputs(layer)}
        replaced = {index: network.layer_shapes[index] for index in sorted(read) if index < self._first_kept}
        needed = {index: shape for index, shape in replaced.items() if shape and shape.stride >= 4}
        if unfit := sorted(replaced.keys() - needed.keys()):
            raise InputError(f"backbone: the neck reads layer {unfit[0]}, which is not a map at stride 4, 8, 16 or 32.")
        self.backbone = TimmBackbone(str(settings.timm_name), [shape.stride for shape in needed.values()])
        strides = [shape.stride for shape in self.backbone.shapes]
        self._sources = {index: strides.index(shape.stride) for index, shape in needed.items()}
        for index in range(self._first_kept):
            network.model[index] = nn.Identity()
        for index, source in self._sources.items():
            network.model[index] = Conv(self.backbone.shapes[source].channels, needed[index].channels)
        initialize_weights(network)  # Not on the backbone, whose weights were trained with its own BatchNorm settings.
        self.shapes = Maps(self.backbone.shapes, self.shapes.neck)

    def maps(self, images: Tensor, neck: bool = True) -> Maps[Tensor]:
        backbone = self.backbone(images)
        if not neck:
            return Maps(backbone, [])
        outputs: list[Any] = [None] * self._first_kept
        for index, source in self._sources.items():
            outputs[index] = self.network.model[index](backbone[source])
        for index in range(self._first_kept, self.head.i):
            layer = self.network.model[index]
            outputs.append(layer(input_of(layer, outputs[-1], outputs)))
        return Maps(backbone, [outputs[index] for index in self._neck])

    def body_parts(self) -> list[Part]:
        """Every layer of the YAML starts from random weights, so none of them counts as backbone."""
        layers = [Part(path, role.replace("backbone", "neck")) for path, role in super().body_parts()]
        used = [part for index, part in enumerate(layers) if index in self._sources or index >= self._first_kept]
        return self.backbone.parts("backbone") + used


def _inputs(layer: Any) -> list[int]:
    return [index % layer.i for index in (layer.f if isinstance(layer.f, list) else [layer.f])]
