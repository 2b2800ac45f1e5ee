"""The table of built-in models: each one's builder, and what is known of it without building it. Needs no torch.

Adding a model is a new file and a line here. A builder is called as `builder(class_count, settings, **options)`. Like
a plugin's model, it returns a `Detector` or the contents of a model YAML. It is imported only when a run uses it.
"""

from typing import NamedTuple

from detlab.errors import InputError, nearest
from detlab.study.model import DOS, DOS_BASELINE, ModelSettings

BACKBONE_STRIDES = (4, 8, 16, 32)
WIDE_BINS = (0, 1, 2, 3, 4, 5, 6, 7, 9, 12, 16, 24, 40, 80, 192, 512)
"""Distances to a box's side, in strides. Even at stride 4 they reach across the largest input, of 4,096 pixels."""
TIMM_BACKBONE = "detlab.models.backbones.timm_backbone"
TIMM_YOLO = "detlab.models.timm_yolo:TimmYolo"
"""Puts the model that a YAML describes on the run's `backbone`."""


class BuiltInModel(NamedTuple):
    builder: str
    """`module:function`."""
    yaml: str | None = None
    """For one of Ultralytics' models, its path among their model files."""
    scale: str = ""
    levels: tuple[int, ...] = (8, 16, 32)
    has_csp: bool = True
    """Whether it has the C2f or C3k2 blocks that YOLO-DS gates."""
    width_step: int = 32
    """Divides the width of every map that the head reads."""
    is_dense: bool = True
    """Whether it is a `DenseDetector`, and so trains on detlab's losses."""
    last_bin: int | None = 15
    """The farthest that a box's side can be from its anchor, in strides. None if there is no limit."""


def _table() -> dict[str, BuiltInModel]:
    dos = BuiltInModel("detlab.models.yolo_dos.model:YoloDos")
    stock = "detlab.models.stock_yolo:stock_yolo"
    resnets = "detlab.models.torchvision_detectors.detectors"
    table = {
        DOS: dos,
        DOS_BASELINE: dos,
        "drone-n": BuiltInModel(
            "detlab.models.drone_n:drone_n", levels=BACKBONE_STRIDES, has_csp=False, width_step=16, last_bin=7
        ),
        "faster-rcnn": BuiltInModel(
            f"{resnets}:FasterRcnn", levels=(4, 8, 16, 32, 64), has_csp=False, is_dense=False, last_bin=None
        ),
        "retinanet": BuiltInModel(
            f"{resnets}:RetinaNet", levels=(8, 16, 32, 64, 128), has_csp=False, is_dense=False, last_bin=None
        ),
    }
    for scale in "ns":
        table[f"detlab-{scale}"] = BuiltInModel(
            "detlab.models.detlab_net:DetlabNet", scale=scale, has_csp=False, width_step=16, last_bin=WIDE_BINS[-1]
        )
    for scale in "nsmlx":
        table[f"yolo-ds-{scale}"] = BuiltInModel(stock, "v8/yolov8.yaml", scale)
        table[f"yolov5{scale}"] = BuiltInModel(stock, "v5/yolov5.yaml", scale, has_csp=False)
        for version, last_bin in (("v8", 15), ("11", 15), ("26", None)):
            plain = BuiltInModel(stock, f"{version}/yolo{version}.yaml", scale, last_bin=last_bin)
            table[f"yolo{version}{scale}"] = plain
            table[f"yolo{version}{scale}-p2"] = plain._replace(
                yaml=f"{version}/yolo{version}-p2.yaml", levels=BACKBONE_STRIDES
            )
    for scale in "tsmce":
        table[f"yolov9{scale}"] = BuiltInModel(stock, f"v9/yolov9{scale}.yaml", has_csp=False, width_step=8)
    for scale in "nsmblx":
        table[f"yolov10{scale}"] = BuiltInModel(stock, f"v10/yolov10{scale}.yaml", scale)
    return table


BUILT_IN = _table()
BUILDERS = {name: model.builder for name, model in BUILT_IN.items()}


def modifiers(settings: ModelSettings) -> list[str]:
    """The functions that change a built detector, in order. Each is called as `function(detector, settings)`."""
    wanted = {
        "detlab.models.yolo_dos.laed:lighten_head": settings.is_on("laed"),
        "detlab.models.yolo_ds:add_gates": settings.is_on("dsg") or settings.is_on("msg"),
    }
    return [address for address, is_on in wanted.items() if is_on]


class Outline(NamedTuple):
    """What the checks before a training need to know of a model."""

    strides: dict[str, list[int]]
    """Of the maps of `backbone` and of `neck`."""
    is_dense: bool
    largest_box: float | None
    """The longest side of a box that the head can predict, in input pixels. None if there is no limit."""


def known_outline(settings: ModelSettings) -> Outline | None:
    """The outline of a model that is sure to build. None where only building it can tell."""
    if settings.files or settings.backbone:
        return None
    if (known := BUILT_IN.get(settings.model)) is None:
        raise InputError(f"model: there is no model '{settings.model}'. {nearest(settings.model, BUILT_IN)}")
    if (settings.is_on("dsg") or settings.is_on("msg")) and not known.has_csp:
        return None
    if settings.is_on("laed") and known.width_step % settings.laed_groups:
        return None
    levels = settings.levels if settings.has_levels else known.levels
    largest_box = 2 * known.last_bin * max(levels) if known.last_bin else None
    return Outline({"backbone": list(BACKBONE_STRIDES), "neck": list(levels)}, known.is_dense, largest_box)
