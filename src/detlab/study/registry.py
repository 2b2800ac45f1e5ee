"""The study's `registry` section."""

from pydantic import Field

from detlab.study.base import Name, Section


class RegistrySettings(Section):
    name: Name | None = Field(None, description="The registered model's name; by default the study's")
