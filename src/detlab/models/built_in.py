"""The built-in models, and what is known of each without building it. Needs no torch."""

from pathlib import Path
from typing import NamedTuple

from detlab.errors import InputError, nearest
from detlab.study.model import DOS, DOS_BASELINE, TORCHVISION, ModelSettings

BACKBONE_STRIDES = (4, 8, 16, 32)


class BuiltInModel(NamedTuple):
    yaml: str | None = None
    """The file that describes the model, if one does. A relative path is among Ultralytics' model files."""
    scale: str = ""
    levels: tuple[int, ...] = (8, 16, 32)
    has_csp: bool = True
    """Whether it has the C2f or C3k2 blocks that YOLO-DS gates."""
    width_step: int = 32
    """Divides the width of every map that the head reads."""


def _entries() -> dict[str, BuiltInModel]:
    entries = {DOS: BuiltInModel(), DOS_BASELINE: BuiltInModel()}
    own = str(Path(__file__).with_name("drone-n.yaml"))
    entries["drone-n"] = BuiltInModel(own, levels=BACKBONE_STRIDES, has_csp=False, width_step=16)
    for scale in "nsmlx":
        entries[f"yolo-ds-{scale}"] = BuiltInModel("v8/yolov8.yaml", scale)
        entries[f"yolov5{scale}"] = BuiltInModel("v5/yolov5.yaml", scale, has_csp=False)
        for version in ("v8", "11", "26"):
            entries[f"yolo{version}{scale}"] = BuiltInModel(f"{version}/yolo{version}.yaml", scale)
            entries[f"yolo{version}{scale}-p2"] = BuiltInModel(
                f"{version}/yolo{version}-p2.yaml", scale, BACKBONE_STRIDES
            )
    for scale in "tsmce":
        entries[f"yolov9{scale}"] = BuiltInModel(f"v9/yolov9{scale}.yaml", has_csp=False, width_step=8)
    for scale in "nsmblx":
        entries[f"yolov10{scale}"] = BuiltInModel(f"v10/yolov10{scale}.yaml", scale)
    for name, levels in zip(TORCHVISION, [(4, 8, 16, 32, 64), (8, 16, 32, 64, 128)], strict=True):
        entries[name] = BuiltInModel(levels=levels, has_csp=False)
    return entries


BUILT_IN = _entries()


def entry(name: str, others: tuple[str, ...] = ()) -> BuiltInModel:
    if name not in BUILT_IN:
        raise InputError(f"model: there is no model '{name}'. {nearest(name, [*BUILT_IN, *others])}")
    return BUILT_IN[name]


def sure_strides(settings: ModelSettings) -> dict[str, list[int]] | None:
    """The strides of a model that is sure to build; None where only building it can tell."""
    if settings.files:
        return None
    known = entry(settings.model)
    if (settings.is_on("dsg") or settings.is_on("msg")) and not known.has_csp:
        return None
    if settings.is_on("laed") and known.width_step % settings.laed_groups:
        return None
    levels = settings.levels if settings.is_on("psienet") else known.levels
    return {"backbone": list(BACKBONE_STRIDES), "neck": list(levels)}
