"""The study's `tables` section, and the `paper` whose published figures the report audits."""

from typing import Literal, Self

from pydantic import Field, model_validator

from detlab.errors import nearest
from detlab.study.base import Name, Section
from detlab.study.evaluate import Protocol


class Table(Section):
    title: str | None = Field(None, description="The table's caption; by default its name")
    baseline: Name = Field(description="The run that every row is compared with")
    rows: list[Name] = Field(description="Runs, students or teachers")
    against: dict[Name, Name] = Field({}, description="Rows that are compared with another run than the baseline")
    labels: dict[Name, str] = Field(
        {}, description="What to call a run on the page and in LaTeX; by default its label in the paper, or its name"
    )

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        for run in self.labels:
            if run not in self.members:
                raise ValueError(f"'labels' names '{run}', which is not in the table. {nearest(run, self.members)}")
        for row in self.against:
            if row not in self.rows:
                raise ValueError(f"'against' names '{row}', which is not a row. {nearest(row, self.rows)}")
        return self

    @property
    def members(self) -> list[str]:
        """Every run that the table needs, in the order shown."""
        rows = (name for row in self.rows for name in (self.against.get(row, self.baseline), row))
        return list(dict.fromkeys([self.baseline, *rows]))

    def baseline_of(self, row: str) -> str | None:
        other = self.against.get(row, self.baseline)
        return other if row in self.rows and other != row else None


class Published(Section):
    """One row of a paper's table, as printed."""

    label: str = Field(description="What the paper calls the row")
    AP: float | None = Field(None, ge=0, le=100, description="The paper's AP, in percent")
    AP50: float | None = Field(None, ge=0, le=100, description="The paper's AP50, in percent")
    parameters: float | None = Field(None, gt=0, description="The paper's parameter count, in millions")
    gflops: float | None = Field(None, gt=0, description="The paper's GFLOPs")
    latency_ms: float | None = Field(None, gt=0, description="The paper's latency")
    against: Name | None = Field(None, description="The row that the paper compares it with, if not the baseline")
    claim: Literal["better", "worse"] | None = Field(
        None, description="What the text claims where the figures do not say; by default the sign of their difference"
    )


class PublishedTable(Section):
    title: str = Field(description="The table's number and subject")
    baseline: Name = Field(description="The row that the paper compares the others with")
    rows: dict[Name, Published] = Field(description="Each row, under the name of the run that repeats it")
    note: str | None = Field(None, description="What was assumed in reading the table, and what is odd about it")

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        for name in (self.baseline, *(row.against for row in self.rows.values() if row.against)):
            if name not in self.rows:
                raise ValueError(f"rows are compared with '{name}', which is not a row. {nearest(name, self.rows)}")
        return self


class Paper(Section):
    """A paper's figures and what they were measured on, so that the audit knows when ours can be compared."""

    title: str = Field(description="The paper's short name")
    dataset: str = Field(description="The name of the paper's dataset")
    format: Literal["visdrone", "coco", "yolo"] = Field(description="The format of that dataset's labels")
    train_images: int = Field(ge=1, description="Its training images; curation may drop up to 1% of them")
    val_images: int = Field(ge=1, description="Its validation images")
    classes: int = Field(ge=1, description="Its number of classes")
    epochs: int = Field(ge=1, description="The paper's schedule; a shorter run is not comparable")
    image_size: int = Field(ge=1, description="The paper's input size")
    protocol: Protocol = Field(description="The protocol of our figures in the audit: the paper's, as far as known")
    notes: list[str] = Field([], description="What a reader of the audit should know")
    tables: dict[Name, PublishedTable] = Field(description="The published tables; a row needs no run in the study")
