"""What every section of a study has in common."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationInfo, field_validator

# DVC pastes names into commands and paths.
Name = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_][a-z0-9_-]*$", max_length=100)]


class Section(BaseModel):
    """Refuses unknown keys. Each field's description is its entry in the study reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        """Pydantic would read `epochs: true` as one epoch."""
        if isinstance(value, bool) and "bool" not in str(cls.model_fields[str(info.field_name)].annotation):
            raise ValueError(f"this setting is not a switch, so it cannot be {str(value).lower()}.")
        return value
