"""A student's `distill` section."""

from typing import Literal

from pydantic import Field

from detlab.study.base import Section


class DistillSettings(Section):
    method: Literal["mgd", "feature"] = Field("mgd", description="Masked generative, or plain feature, distillation")
    alpha: float = Field(0.3, gt=0, description="The weight of the distillation loss")
