"""Any detector that an Ultralytics model YAML describes, with a user's blocks where it names them."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, Detect
from ultralytics.nn.tasks import BaseModel, DetectionModel, parse_model
from ultralytics.utils.torch_utils import initialize_weights

from detlab.errors import InputError
from detlab.models.detector import DenseDetector, Maps, MapShape, Part
from detlab.models.plugin import Plugin, Registration, blaming
from detlab.models.specs import Spec

_PROBE = 128
_COARSEST = 32


class Network(DetectionModel):
    """Ultralytics' model, weight for weight at the same seed. It also learns each layer's stride and width."""

    def __init__(self, spec: Spec, class_count: int, plugin: Plugin, options: dict[str, Any], source: str) -> None:
        BaseModel.__init__(self)
        self.yaml: Spec = spec | {"nc": class_count, "channels": 3}
        self.names = {index: str(index) for index in range(class_count)}
        self.inplace = True
        with blaming(f"{source} cannot be built"):
            self.model, self.save = _parse(self.yaml, plugin)
        self.layer_shapes: list[MapShape | None] = []
        self._probe(plugin, options, source)
        head: Any = self.model[-1]
        if head.nc != class_count:
            _set_class_count(head, class_count)
        self.stride = head.stride = torch.tensor([float(shape.stride) for shape in self.shapes_of(head.f)])
        head.end2end = hasattr(head, "one2one_cv2")
        head.bias_init()
        initialize_weights(self)

    def shapes_of(self, layers: list[int]) -> list[MapShape]:
        return [shape for index in layers if (shape := self.layer_shapes[index])]

    @torch.no_grad()
    def _probe(self, plugin: Plugin, options: dict[str, Any], source: str) -> None:
        """Run each layer before the head once, putting a user's block in place when its input's width is known."""
        outputs: list[Any] = []
        x: Any = torch.zeros(1, 3, _PROBE, _PROBE)
        for index, (_, _, name, arguments) in enumerate((self.yaml["backbone"] + self.yaml["head"])[:-1]):
            with blaming(f"{source}: layer {index} ({name})"):
                x = input_of(self.model[index], x, outputs)
                if block := plugin.named("block").get(name):
                    self.model[index], x = _make(block, self.model[index], x, arguments, options)
                else:
                    x = self.model[index].eval()(x)
            outputs.append(x)
            is_map = isinstance(x, Tensor) and x.ndim == 4
            self.layer_shapes.append(MapShape(round(_PROBE / x.shape[2]), x.shape[1]) if is_map else None)
        if (stride := max(shape.stride for shape in self.layer_shapes if shape)) > _COARSEST:
            raise InputError(f"{source} has a map at stride {stride}. detlab takes strides up to {_COARSEST}.")
        self.train()


def _parse(spec: Spec, plugin: Plugin) -> tuple[nn.Sequential, list[int]]:
    """`parse_model` has no registry, so it gets a stock layer of the same width for each of a user's blocks."""
    spec = deepcopy(spec)
    # The class branch's width follows `nc`, unless a checkpoint kept that of the weights which it started from.
    spec["nc"] = spec.get("class_width", spec["nc"])
    spec["head"][-1][3] = ["nc"]
    for layer in spec["backbone"] + spec["head"]:
        if block := plugin.named("block").get(layer[2]):
            if block.sets_width:
                layer[2:] = "Conv", layer[3][:1]
            else:
                layer[2:] = ("CBFuse", [[]]) if isinstance(layer[0], list) else ("nn.Identity", [])
    # Ultralytics keeps both of these on the class, where one model would change the next.
    Detect.legacy, activation = False, Conv.default_act
    try:
        return parse_model(spec, ch=3, verbose=False)
    finally:
        Conv.default_act = activation


def _make(
    block: Registration, stand_in: Any, x: Any, arguments: list[Any], options: dict[str, Any]
) -> tuple[nn.Module, Tensor]:
    """The user's block, repeated as its stand-in is, and its output."""
    own = block.select(options)
    made = []
    repeats: Any = stand_in if isinstance(stand_in, nn.Sequential) else [stand_in]
    for each in repeats:
        widths = [part.shape[1] for part in (x if isinstance(x, list) else [x])]
        width = each.conv.out_channels if block.sets_width else widths[-1]
        given = [width, *arguments[1:]] if block.sets_width else arguments
        made.append(block.make(widths if isinstance(x, list) else widths[0], *given, **own))
        x = made[-1].eval()(x)
        if x.shape[1] != width:
            raise ValueError(f"it gives {x.shape[1]} channels, not {width}. See `sets_width` in register_block")
    layer = made[0] if len(made) == 1 else nn.Sequential(*made)
    vars(layer).update(i=stand_in.i, f=stand_in.f, type=block.name, np=sum(p.numel() for p in layer.parameters()))
    return layer, x


def _set_class_count(head: Any, class_count: int) -> None:
    head.nc, head.no = class_count, class_count + 4 * head.reg_max
    for level in [*head.cv3, *getattr(head, "one2one_cv3", [])]:
        level[-1] = nn.Conv2d(level[-1].in_channels, class_count, 1)


def input_of(layer: Any, last: Any, outputs: list[Any]) -> Any:
    if isinstance(layer.f, int):
        return last if layer.f == -1 else outputs[layer.f]
    return [last if index == -1 else outputs[index] for index in layer.f]


class Yolo(DenseDetector):
    """Its backbone's maps are the last at each stride from 4 on, among the layers under the YAML's `backbone`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.class_count = self.head.nc
        self.nms_free = self.head.end2end
        self._depth = len(network.yaml["backbone"])
        shapes = enumerate(network.layer_shapes[: self._depth])
        last = {shape.stride: index for index, shape in shapes if shape and shape.stride >= 4}
        self._backbone = [last[stride] for stride in sorted(last)]
        self._neck = [index % self.head.i for index in self.head.f]
        self._kept = {*network.save, *self._backbone, *self._neck}
        self.shapes = Maps(network.shapes_of(self._backbone), network.shapes_of(self._neck))

    @property
    def head(self) -> Any:
        return self.network.model[-1]

    def maps(self, images: Tensor, neck: bool = True) -> Maps[Tensor]:
        outputs: list[Any] = []
        x = images
        for index in range(self.head.i if neck else self._depth):
            layer = self.network.model[index]
            x = layer(input_of(layer, x, outputs))
            outputs.append(x if index in self._kept else None)
        return Maps([outputs[index] for index in self._backbone], [outputs[index] for index in self._neck if neck])

    def body_parts(self) -> list[Part]:
        return [
            Part(f"network.model.{index}", f"{'backbone' if index < self._depth else 'neck'} {shape and shape.stride}")
            for index, shape in enumerate(self.network.layer_shapes)
        ]
