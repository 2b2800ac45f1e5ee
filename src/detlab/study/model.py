"""The settings that make an architecture and its box loss."""

from pydantic import Field

from detlab.study.base import Section


class ModelSettings(Section):
    model: str = Field(description="A registered name, an Ultralytics model YAML, or a checkpoint")
    loss: str | None = Field(None, description="The box loss; by default the model's own")
    plugin: str | None = Field(None, description="A Python file in the lab that registers blocks or models")
