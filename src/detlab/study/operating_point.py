"""The study's `operating_point` section: how the confidence threshold of a shipped model is chosen."""

from typing import Self

from pydantic import Field, model_validator

from detlab.study.base import Section


class OperatingGoal(Section):
    """With neither setting, the threshold is the one with the best F1."""

    min_precision: float | None = Field(
        None, gt=1, le=100, description="Take the highest recall that has at least this precision, in percent"
    )
    min_recall: float | None = Field(
        None, gt=1, le=100, description="Take the highest precision that has at least this recall, in percent"
    )

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if self.min_precision and self.min_recall:
            raise ValueError("one threshold cannot promise both. Keep `min_precision` or `min_recall`.")
        return self

    @property
    def wording(self) -> str:
        if self.min_precision:
            return f"a precision of at least {self.min_precision:g}%"
        return f"a recall of at least {self.min_recall:g}%" if self.min_recall else "the best F1"
