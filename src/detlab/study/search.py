"""The study's `search` section: the space that `detlab search` explores."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from detlab.study.base import Section
from detlab.study.targets import Precision


class Range(Section):
    low: float = Field(description="The least value. Whole numbers are drawn where the setting takes only those")
    high: float = Field(description="The greatest value")
    log: bool = Field(False, description="Draw evenly from the logarithm, as suits a learning rate")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("`low` must be less than `high`, and above 0 for `log`.")
        return self


Choices = Annotated[list[JsonValue], Field(min_length=1)]


class SearchSettings(Section):
    models: list[str | dict[str, JsonValue]] = Field(
        [],
        description="Each is a model's name, or a run's settings, such as `{model: detlab-n, levels: [16, 32]}`. By "
        "default the base run, and detlab's own models",
    )
    image_sizes: list[Annotated[int, Field(ge=64, le=4096, multiple_of=32)]] = Field(
        [], description="By default the largest that meets the latency, and one a fifth smaller"
    )
    precisions: list[Precision] = Field([], description="By default the target's own, and INT8 where it can be built")
    train: dict[str, Choices | Range] | None = Field(
        None,
        description="For keys of `train`, a list of values or a range. By default `lr`, `cls`, `mosaic` and, on a "
        "pretrained backbone, `backbone_lr`",
    )
    epochs: int | None = Field(
        None, ge=1, description="Of a trial; by default what leaves time for ten, and at most the recipe's"
    )
