"""The study's `tables` section."""

from pydantic import Field

from detlab.study.base import Name, Section


class Table(Section):
    baseline: Name = Field(description="The run that every row is compared with")
    rows: list[Name] = Field(description="Runs, students or teachers")

    @property
    def members(self) -> list[str]:
        """Every run that the table needs."""
        return list(dict.fromkeys([self.baseline, *self.rows]))


class Paper(Section):
    """What a paper's figures were measured on, so that the audit knows when ours can be compared."""

    title: str = Field(description="The paper's short name")
