"""One table of text and numbers, written as Markdown, CSV or LaTeX. Names stay text in each."""

import csv
import io
import re
from dataclasses import dataclass, field

from detlab.report import latex
from detlab.report.statistics import Difference

Value = str | float | None
NOTHING = "–"


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""
    """Smaller, after or under the text."""
    style: str = ""
    values: dict[str, Value] = field(default_factory=dict)
    """The columns that it has in CSV, by the words that follow the title; by default its text and note."""
    difference: Difference | None = None
    """Drawn on the page."""
    printed_note: str | None = None
    """Takes the note's place in LaTeX, where there is less room."""

    @property
    def whole(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text

    @property
    def in_print(self) -> str:
        return self.whole if self.printed_note is None else Cell(self.text, self.printed_note).whole

    @property
    def width(self) -> float:
        """About the least width on the page, in pixels. Figures and badges stay on one line, and the rest wraps."""
        if self.difference:
            return 88 + max(8 * len(self.text), 6.6 * len(self.note))
        if self.style == "number":
            return max(7.7 * len(self.text), 7 * max(map(len, self.note.split()), default=0))
        if self.style.startswith("badge"):
            return 18 + 7.7 * len(self.text)
        return {"name": 90, "gap": 80, "prose": 140}.get(self.style, 8 * min(len(self.text), 16))


@dataclass(frozen=True)
class Sheet:
    name: str
    title: str
    caption: str
    columns: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    """Sentences about single rows, after the caption."""
    best: int | None = None
    """The row with the highest AP."""

    @classmethod
    def of(cls, name: str, title: str, caption: str, rows: list[dict[str, Cell]]) -> "Sheet":
        return cls(name, title, caption, list(rows[0]) if rows else [], [list(row.values()) for row in rows])

    @property
    def numeric(self) -> list[bool]:
        return [any(row[column].style == "number" for row in self.rows) for column in range(len(self.columns))]

    @property
    def width(self) -> int:
        """About the least width on the page, in pixels. Where there is less room, each row is laid out as a card."""
        headings = [8.2 * max(map(len, title.split()), default=0) for title in self.columns]
        return round(
            12 + sum(20 + max(least, *(row[at].width for row in self.rows)) for at, least in enumerate(headings))
        )

    @property
    def reach(self) -> float:
        """How far from zero the intervals go, so that one scale serves every row."""
        changes = [cell.difference for row in self.rows for cell in row if cell.difference]
        return max((abs(end or 0) for each in changes for end in (each.low, each.mean, each.high)), default=0) or 1

    @property
    def files(self) -> dict[str, str]:
        """The text in each format, by its suffix."""
        return {"md": self.markdown(), "csv": self.csv(), "tex": latex.floats(self)}

    def markdown(self) -> str:
        lines = [
            [markdown_text(title) for title in self.columns],
            ["--:" if numeric else ":--" for numeric in self.numeric],
            *([markdown_text(cell.whole) for cell in row] for row in self.rows),
        ]
        table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        below = "\n\n".join(map(markdown_text, [self.caption, *self.notes]))
        return f"### {markdown_text(self.title)}\n\n{table}\n{below}\n"

    def csv(self) -> str:
        rows = [[cell.values or {"": cell.whole} for cell in row] for row in self.rows]
        parts = [(at, part) for at in range(len(self.columns)) for part in {key: 0 for row in rows for key in row[at]}]
        header: list[Value] = [f"{self.columns[at]} {part}".strip() for at, part in parts]
        return csv_text([header, *([row[at].get(part) for at, part in parts] for row in rows)])


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#$]", r"\\\g<0>", one_line(text))


def csv_text(rows: list[list[Value]]) -> str:
    """A spreadsheet runs text that starts like a formula, unless a quote comes first."""

    def inert(value: Value) -> Value:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) else value

    text = io.StringIO()
    csv.writer(text).writerows([inert(value) for value in row] for row in rows)
    return text.getvalue()
