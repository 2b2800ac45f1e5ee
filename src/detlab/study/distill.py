"""A student's `distill` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from detlab.study.base import Section

MASK = 0.65


class DistillSettings(Section):
    method: Literal["mgd", "feature"] = Field(
        "mgd", description="Masked generative distillation, or Ultralytics' score-weighted feature distillation"
    )
    alpha: Annotated[float, Field(gt=0)] | None = Field(
        None, description="The weight of the distillation loss: by default 0.3 for `mgd`, and 6 for `feature`"
    )
    maps: Literal["backbone", "neck", "both"] | None = Field(
        None, description="What is imitated: by default the backbone's maps for `mgd`; `feature` takes the neck's"
    )
    mask: float = Field(MASK, ge=0, lt=1, description="The share of the student's pixels that MGD hides")

    @model_validator(mode="after")
    def _refuse_settings_of_mgd(self) -> Self:
        if self.method == "feature" and self.maps not in (None, "neck"):
            raise ValueError("'maps': the method `feature` distils the neck only. Remove it, or use method: mgd.")
        if self.method == "feature" and self.mask != MASK:
            raise ValueError("'mask' has no effect on the method `feature`. Remove it, or use method: mgd.")
        return self

    @property
    def weight(self) -> float:
        return self.alpha or (0.3 if self.method == "mgd" else 6.0)

    @property
    def parts(self) -> tuple[str, ...]:
        """The parts of the network whose maps are imitated."""
        maps = self.maps or ("backbone" if self.method == "mgd" else "neck")
        return ("backbone", "neck") if maps == "both" else (maps,)
