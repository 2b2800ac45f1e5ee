"""A student's `distill` section."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from detlab.study.base import Section
from detlab.study.built_in_parts import DEFAULT_DISTILLATION, DISTILL_METHODS, DistillMethod

MASK = 0.65
Weight = Annotated[float, Field(gt=0)]


class Term(NamedTuple):
    """One method of a student, with its defaults applied."""

    method: str
    weight: float
    parts: tuple[str, ...]
    """The parts of the network whose maps it is given."""
    normalizes: bool
    """Whether the teacher's maps are standardised for it."""


class DistillSettings(Section):
    method: str | list[str] = Field(
        DEFAULT_DISTILLATION,
        description="`mgd` (masked generative), `channelwise`, `feature` (Ultralytics' score-weighted), `head` (class "
        "scores and boxes), a method that the student's `plugin` registers, or a list of these, which are added up. "
        "A list's `head` is left out for two models whose heads cannot be compared",
    )
    alpha: Weight | dict[str, Weight] | None = Field(
        None,
        description="The weight of the distillation loss; each method has its own default. For a list of methods, "
        "a weight for each by name, or one number that multiplies their defaults",
    )
    maps: Literal["backbone", "neck", "both"] | None = Field(
        None, description="Which feature maps are imitated: by default the backbone's for `mgd`, else the neck's"
    )
    normalize: bool = Field(
        True,
        description="Built-in methods imitate the teacher's maps at zero mean and unit variance, so that `alpha` means "
        "the same under any teacher. With false, `mgd` and `feature` are as published",
    )
    mask: float = Field(MASK, ge=0, lt=1, description="The share of the student's pixels that MGD hides")
    teacher_size: int | None = Field(
        None,
        ge=64,
        le=4096,
        description="The image size at which the teacher sees the student's samples: by default the larger of the two "
        "runs' `train.image_size`",
    )
    unlabelled: bool = Field(True, description="Also train on `data.unlabelled`, with the teacher's labels")

    @field_validator("method", mode="before")
    @classmethod
    def _name_each_method_once(cls, method: Any) -> Any:
        names = method if isinstance(method, list) else [method]
        if not names or not all(name and isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ValueError("write a method's name, or a list of different names, such as [mgd, head].")
        return names if len(names) > 1 else names[0]

    @model_validator(mode="after")
    def _refuse_settings_without_effect(self) -> Self:
        methods = " + ".join(f"`{name}`" for name in self.methods)
        if "feature" in self.methods and self.maps not in (None, "neck"):
            raise ValueError("'maps': the method `feature` distils the neck only. Remove it, or use method: mgd.")
        if self.method == "head" and self.maps:
            raise ValueError("'maps' has no effect on the method `head`, which reads no feature map. Remove it.")
        if "mgd" not in self.methods and self.mask != MASK:
            raise ValueError(f"'mask' has no effect on the method {methods}. Remove it, or use method: mgd.")
        if not (self.normalize or any(_defaults(name).raw_alpha for name in self.methods)):
            raise ValueError(f"'normalize' has no effect on the method {methods}. Remove it.")
        if isinstance(self.alpha, dict) and (unused := sorted(self.alpha.keys() - set(self.methods))):
            raise ValueError(f"'alpha' has a weight for `{unused[0]}`, but the method is {methods}. Remove it.")
        return self

    @property
    def methods(self) -> list[str]:
        return [self.method] if isinstance(self.method, str) else self.method

    @property
    def terms(self) -> list[Term]:
        return [Term(name, self._weight(name), self._parts(name), self._normalizes(name)) for name in self.methods]

    def _normalizes(self, name: str) -> bool:
        return self.normalize and _defaults(name).raw_alpha is not None

    def is_optional(self, name: str) -> bool:
        """Whether a method is left out, and not refused, for two models that it cannot compare."""
        return name == "head" and len(self.methods) > 1

    def _weight(self, name: str) -> float:
        defaults = _defaults(name)
        default = defaults.alpha if self.normalize else defaults.raw_alpha or defaults.alpha
        if isinstance(self.alpha, dict):
            return self.alpha.get(name, default)
        return (self.alpha or default) if len(self.methods) == 1 else (self.alpha or 1) * default

    def _parts(self, name: str) -> tuple[str, ...]:
        maps = "neck" if name == "head" else self.maps or _defaults(name).maps
        return ("backbone", "neck") if maps == "both" else (maps,)

    @property
    def meaning(self) -> dict[str, Any]:
        """`alpha` and `maps`, the same however their defaults are spelled."""
        weights, parts = [term.weight for term in self.terms], [list(term.parts) for term in self.terms]
        return {"alpha": weights, "maps": parts} if len(weights) > 1 else {"alpha": weights[0], "maps": parts[0]}


def _defaults(method: str) -> DistillMethod:
    return DISTILL_METHODS.get(method, DistillMethod())
