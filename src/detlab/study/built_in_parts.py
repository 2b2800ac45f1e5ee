"""The tables of built-in box losses and distillation methods. Adding one is a new file and a line here.

Each is written as a plugin would write it (see `detlab.models.plugin`), and is imported only when a run uses it.
"""

from typing import NamedTuple

BOX_LOSSES = {
    "ciou": "detlab.train.losses.ciou:ciou",
    "inner-ciou": "detlab.train.losses.inner_ciou:inner_ciou",
    "shape-iou-dot": "detlab.train.losses.shape_iou_dot:shape_iou_dot",
    "shape-nwd": "detlab.train.losses.shape_nwd:shape_nwd",
    "shape-nwd-printed": "detlab.train.losses.shape_nwd_printed:shape_nwd_printed",
}


class DistillMethod(NamedTuple):
    """Where a method is, and its defaults. A plugin's method has the defaults given here."""

    address: str = ""
    alpha: float = 1.0
    maps: str = "neck"
    raw_alpha: float | None = None
    """The weight under `normalize: false`. None for a method without that option."""


DISTILL_METHODS = {
    "mgd": DistillMethod("detlab.train.distill.mgd:Mgd", alpha=5.0, maps="backbone", raw_alpha=0.3),
    "channelwise": DistillMethod("detlab.train.distill.channelwise:ChannelWise", alpha=10.0, raw_alpha=10.0),
    "feature": DistillMethod("detlab.train.distill.feature:FeatureImitation", alpha=6.0, raw_alpha=6.0),
    "head": DistillMethod("detlab.train.distill.head:head_outputs"),
}
DEFAULT_DISTILLATION = ["channelwise", "head"]
