"""What curation found and did. The report draws the data card from this and the record."""

from itertools import islice
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from detlab.errors import refuse_newer
from detlab.files import read_json, write_json

FORMAT = 1
EXAMPLES = 10
Action = Literal["dropped", "clipped", "reported"]


class Counts(BaseModel):
    images: int
    boxes: int
    """Objects to find."""
    ignored_regions: int
    """With COCO's crowds."""
    others: int
    """VisDrone's rows that count for nothing."""

    def __str__(self) -> str:
        others = f", {self.others:,} others" if self.others else ""
        return f"{self.images:,} images, {self.boxes:,} boxes, {self.ignored_regions:,} ignored regions{others}"


class Finding(BaseModel):
    kind: str
    """Such as `empty-box`; also its tag and saved view in `detlab browse`."""
    title: str
    """Such as "Boxes with no area"."""
    split: str | None
    action: Action
    count: int
    unit: Literal["boxes", "images"]
    examples: list[str]
    """The first few cases, a sentence each."""
    images: list[str]
    """Every image concerned."""

    def __str__(self) -> str:
        return f"{self.title} ({self.split or 'all'}): {self.count:,} {self.action}"

    @classmethod
    def of_images(cls, kind: str, title: str, split: str | None, action: Action, cases: dict[str, str]) -> list[Self]:
        """One finding, from what there is to say of each image; none where there are no cases."""
        if not cases:
            return []
        examples = [f"{file}: {case}" for file, case in islice(cases.items(), EXAMPLES)]
        facts = {"count": len(cases), "unit": "images", "examples": examples, "images": list(cases)}
        return [cls.model_validate({"kind": kind, "title": title, "split": split, "action": action} | facts)]


class Picture(BaseModel):
    file: str
    """A JPEG with the boxes drawn, from the card's folder."""
    caption: str


class DataCard(BaseModel):
    version: int = FORMAT
    format: str
    read_counts: dict[str, Counts]
    """For each split, as the source has it."""
    kept_counts: dict[str, Counts]
    """For each split, as the record has it."""
    notes: list[str]
    """Sentences on how the splits were chosen."""
    findings: list[Finding]
    pictures: list[Picture]

    def write(self, folder: Path) -> None:
        write_json(folder / "card.json", self.model_dump())

    @classmethod
    def read(cls, folder: Path) -> Self:
        card = read_json(folder / "card.json")
        refuse_newer(card["version"], FORMAT, folder / "card.json")
        return cls.model_validate(card)
