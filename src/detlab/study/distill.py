"""A student's `distill` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from detlab.study.base import Section
from detlab.study.built_in_parts import DISTILL_METHODS, DistillMethod

MASK = 0.65


class DistillSettings(Section):
    method: str = Field(
        "mgd",
        min_length=1,
        description="`mgd` (masked generative distillation), `feature` (Ultralytics' score-weighted feature "
        "distillation), or a method that the student's `plugin` registers",
    )
    alpha: Annotated[float, Field(gt=0)] | None = Field(
        None, description="The weight of the distillation loss: by default 0.3 for `mgd`, 6 for `feature`, else 1"
    )
    maps: Literal["backbone", "neck", "both"] | None = Field(
        None, description="Which feature maps are imitated: by default the backbone's for `mgd`, else the neck's"
    )
    mask: float = Field(MASK, ge=0, lt=1, description="The share of the student's pixels that MGD hides")

    @model_validator(mode="after")
    def _refuse_settings_of_mgd(self) -> Self:
        if self.method == "feature" and self.maps not in (None, "neck"):
            raise ValueError("'maps': the method `feature` distils the neck only. Remove it, or use method: mgd.")
        if self.method != "mgd" and self.mask != MASK:
            raise ValueError(f"'mask' has no effect on the method `{self.method}`. Remove it, or use method: mgd.")
        return self

    @property
    def _defaults(self) -> DistillMethod:
        return DISTILL_METHODS.get(self.method, DistillMethod())

    @property
    def weight(self) -> float:
        return self.alpha or self._defaults.alpha

    @property
    def parts(self) -> tuple[str, ...]:
        """The parts of the network whose maps are imitated."""
        maps = self.maps or self._defaults.maps
        return ("backbone", "neck") if maps == "both" else (maps,)
