"""What a page is made of."""

from dataclasses import dataclass, field

from detlab.report.charts import Figure
from detlab.report.sheets import Sheet


@dataclass(frozen=True)
class Block:
    """Shown in this order: the heading, the notes, the key, the figures, the tables."""

    heading: str = ""
    notes: list[str] = field(default_factory=list)
    key: dict[str, str] = field(default_factory=dict)
    """What each colour means."""
    figures: list[Figure] = field(default_factory=list)
    across: int = 2
    """Figures in a row, on a wide screen."""
    sheets: list[Sheet] = field(default_factory=list)
    folded: bool = False
    """Whether only the heading shows, until it is opened."""
    lead: str = ""
    """A finding in plain words, which comes before the notes."""


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    blocks: list[Block]
