"""The settings that make an architecture and its box loss."""

import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from detlab.errors import nearest
from detlab.study.base import Section
from detlab.study.built_in_parts import BOX_LOSSES

Operator = Literal["dso", "mean", "max"]

DOS = "yolo-dos"
DOS_BASELINE = "yolo-dos-baseline"
TORCHVISION = ("faster-rcnn", "retinanet")
DETLAB_NETS = {"detlab-n": "mobilenetv4_conv_small.e2400_r224_in1k", "detlab-s": "resnet18.a1_in1k"}
"""detlab's own general models, each with its default timm backbone."""

# A setting means something only while its switch is on.
_SWITCHES = {
    "dsg": ("dsg_operator",),
    "msg": ("msg_operator", "msg_groups", "msg_alpha", "msg_beta", "msg_rescale"),
    "msnfca": ("msnfca_branches", "msnfca_placement", "dcam"),
    "psienet": ("fusion",),
    "laed": ("laed_groups",),
}
_LOSS_SETTINGS = {
    "nwd_constant": ("shape-nwd", "shape-nwd-printed", "shape-iou-dot"),
    "inner_ratio": ("inner-ciou",),
}


class ModelSettings(Section):
    model: str = Field(
        min_length=1,
        description="A registered name, an Ultralytics model YAML, or a finished model, which is not trained: a `.pt` "
        "checkpoint, or the path of a stored model's folder, with a `/` in it. "
        "A run with a `backbone` may leave it out, and is then `detlab-n`",
    )
    plugin: str | None = Field(
        None, description="A Python file in the lab that registers models, blocks, losses, distillers or augmentations"
    )
    options: dict[str, JsonValue] = Field(
        {}, description="Keyword arguments. Each goes to the model, blocks, loss and distiller that have its name"
    )
    backbone: str | None = Field(
        None, description="`timm/NAME`: a timm feature extractor in place of the model's own backbone"
    )
    pretrained: bool = Field(True, description="Start a timm backbone from its published weights, downloaded once")

    dsg: bool | None = Field(None, description="Gate each CSP block's channels (DSG); on in `yolo-ds-*`")
    dsg_operator: Operator = Field("dso", description="The statistic that DSG reads")
    msg: bool | None = Field(None, description="Gate each CSP block's paths by depth (MSG); on in `yolo-ds-*`")
    msg_operator: Operator = Field("dso", description="The statistic that MSG reads")
    msg_groups: Literal[2, 3, 4, "paths"] = Field(3, description="MSG's groups of paths; `paths` is one for each")
    msg_alpha: float = Field(1.9, gt=0, description="α, the range of MSG's temperature")
    msg_beta: float = Field(0.1, ge=0, description="β, MSG's lowest temperature")
    msg_rescale: bool = Field(
        True, description="Multiply MSG's weights by the number of groups, so that they average 1"
    )
    gate_damping: bool = Field(
        True, description="Learn the gates' weights as W·√C. Without it, many gates shut in the first epochs"
    )

    msnfca: bool | None = Field(None, description="Ghost-MSNFCA in the GhostNetV3 backbone; on in `yolo-dos`")
    msnfca_branches: Literal[3, 4, 5] = Field(4, description="MSNFE's branches, of kernel 3, 5, 7, 9 and 11")
    msnfca_placement: Literal["maps", "bottlenecks"] = Field(
        "maps", description="One module at each of the four backbone maps, or one after every Ghost bottleneck"
    )
    dcam: Literal["sam", "fam", "cascade", "parallel"] = Field(
        "parallel", description="DCAM's attention: spatial, frequency, one after the other, or both side by side"
    )
    psienet: bool | None = Field(None, description="DFC-PSIENet in place of YOLO11's neck; on in `yolo-dos`")
    fusion: Literal["gated", "product", "sum"] = Field(
        "gated", description="How PSIENet joins levels: sigmoid gates, the paper's plain product, or a sum"
    )
    levels: list[Literal[4, 8, 16, 32]] = Field(
        [4, 16, 32],
        min_length=1,
        description="The strides at which DFC-PSIENet, `detlab-n` or `detlab-s` detects. The last two have "
        "8, 16 and 32 by default",
    )
    laed: bool | None = Field(None, description="The LAED head; on in `yolo-dos`")
    laed_groups: int = Field(16, ge=1, description="Groups in LAED's class convolutions")

    loss: Annotated[str, Field(min_length=1)] | None = Field(
        None,
        description=f"The box loss: {', '.join(f'`{name}`' for name in BOX_LOSSES)}, or one that `plugin` registers. "
        "By default `shape-nwd` in `yolo-dos`, and elsewhere `ciou`",
    )
    nwd_constant: Annotated[float, Field(gt=0)] | None = Field(
        None,
        description="The distance scale of Shape-NWD and dot distance, in input pixels: 12.8, or 300 as printed. "
        "The training set's mean object size is the usual alternative",
    )
    inner_ratio: float = Field(0.7, gt=0, le=2, description="The size of Inner-CIoU's auxiliary boxes")

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults_of_own_models(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        settings = ({"model": "detlab-n"} if given.get("backbone") else {}) | given
        return {"levels": [8, 16, 32]} | settings if str(settings.get("model")) in DETLAB_NETS else settings

    @field_validator("model")
    @classmethod
    def _refuse_exports(cls, model: str) -> str:
        if PurePath(model).suffix.lower() in (".onnx", ".engine", ".xml"):
            raise ValueError(
                "a study exports its models itself, so name the checkpoint or stored model that this file was made "
                "from. To compare with the file as it is, use `detlab eval`."
            )
        return model

    @field_validator("backbone")
    @classmethod
    def _refuse_other_backbones(cls, backbone: str | None) -> str | None:
        if backbone is not None and not re.fullmatch(r"timm/\w[\w.-]*", backbone):
            raise ValueError(f"write timm/NAME, such as timm/resnet18.a1_in1k, not '{backbone}'.")
        return backbone

    @field_validator("levels")
    @classmethod
    def _finest_first(cls, levels: list[int]) -> list[int]:
        if len(set(levels)) < len(levels):
            raise ValueError("a stride is listed twice. List each once.")
        return sorted(levels)

    @field_validator("loss")
    @classmethod
    def _refuse_unknown_loss(cls, loss: str | None, info: ValidationInfo) -> str | None:
        if loss and loss not in BOX_LOSSES and not info.data.get("plugin"):
            raise ValueError(f"'{loss}' is not built in, and the run has no `plugin`. {nearest(loss, BOX_LOSSES)}")
        return loss

    @model_validator(mode="after")
    def _refuse_settings_without_effect(self) -> Self:
        changed = self.changed
        if self.is_checkpoint and (keys := [key for key in changed if key != "plugin"]):
            raise ValueError(
                f"'{keys[0]}' cannot change a checkpoint. Name an architecture in `model`, and this file in `weights`."
            )
        if self.model in TORCHVISION and (keys := [key for key in changed if key not in ("plugin", "options")]):
            raise ValueError(f"{self.model} has no setting '{keys[0]}'. Remove it, or use a YOLO model.")
        for switch in ("msnfca", "psienet"):
            if self.is_on(switch) and self.model not in (DOS, DOS_BASELINE):
                raise ValueError(f"{self.model} has no switch '{switch}'. It belongs to {DOS} and {DOS_BASELINE}.")
        for switch, keys_of_switch in _SWITCHES.items():
            if not self.is_on(switch) and (keys := [key for key in keys_of_switch if key in changed]):
                raise ValueError(
                    f"'{keys[0]}' has no effect while '{switch}' is off. Remove it, or set {switch}: true."
                )
        if "levels" in changed and not self.has_levels:
            raise ValueError("'levels' has no effect while 'psienet' is off. Remove it, or use yolo-dos or detlab-n.")
        if self.backbone and self.model in (DOS, DOS_BASELINE):
            raise ValueError(f"{self.model} is defined by its own backbone. Remove 'backbone', or use another model.")
        if not self.pretrained and not self.timm_name:
            raise ValueError("'pretrained' is for a timm `backbone`. Other models start from scratch or `weights`.")
        if not (self.gate_damping or self.is_on("dsg") or self.is_on("msg")):
            raise ValueError("'gate_damping' has no effect while 'dsg' and 'msg' are off. Remove it.")
        for key, losses in _LOSS_SETTINGS.items():
            if key in changed and self.box_loss not in losses:
                raise ValueError(f"'{key}' has no effect on the loss {self.box_loss}. It is for {', '.join(losses)}.")
        return self

    @property
    def changed(self) -> dict[str, Any]:
        """The architecture's and the loss's settings that differ from their defaults."""
        return self.model_dump(include=set(ModelSettings.model_fields) - {"model"}, exclude_defaults=True)

    def is_on(self, switch: str) -> bool:
        """A switch as set, or else as the named model has it."""
        if (value := getattr(self, switch)) is not None:
            return bool(value)
        if switch in ("dsg", "msg"):
            return re.fullmatch("yolo-ds-[nsmlx]", self.model) is not None
        return self.model == DOS

    @property
    def has_levels(self) -> bool:
        """Whether the model detects at the strides in `levels`."""
        return self.is_on("psienet") or self.model in DETLAB_NETS

    @property
    def timm_name(self) -> str | None:
        """The timm model that is the backbone, if one is."""
        return self.backbone.removeprefix("timm/") if self.backbone else DETLAB_NETS.get(self.model)

    @property
    def box_loss(self) -> str:
        return self.loss or ("shape-nwd" if self.model == DOS else "ciou")

    @property
    def is_checkpoint(self) -> bool:
        """Whether `model` is a finished model: Ultralytics' checkpoint, or a stored model's folder."""
        return PurePath(self.model).suffix.lower() == ".pt" or self.is_stored

    @property
    def is_stored(self) -> bool:
        return "/" in self.model and not self.is_yaml and PurePath(self.model).suffix.lower() != ".pt"

    @property
    def is_yaml(self) -> bool:
        return PurePath(self.model).suffix.lower() in (".yaml", ".yml")

    @property
    def files(self) -> list[str]:
        """The user's files that the architecture is read from."""
        return [self.model] * (self.is_checkpoint or self.is_yaml) + ([self.plugin] if self.plugin else [])
