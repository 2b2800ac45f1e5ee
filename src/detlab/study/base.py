"""What every section of a study has in common."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

# DVC pastes names into commands and paths.
Name = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_][a-z0-9_-]*$", max_length=100)]


class Section(BaseModel):
    """Refuses unknown keys. Each field's description is its entry in the study reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
