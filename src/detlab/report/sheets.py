"""One table of text and numbers, written as Markdown, CSV or LaTeX. Names stay text in each."""

import csv
import io
import re
from dataclasses import dataclass, field

from detlab.report.statistics import Difference

Value = str | float | None
NOTHING = "–"

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After a row's `\\`, a bracket or a star would be read as its argument.
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "Δ": r"$\Delta$",
}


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

    @property
    def whole(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass(frozen=True)
class Sheet:
    name: str
    title: str
    caption: str
    columns: list[str]
    rows: list[list[Cell]]

    @classmethod
    def of(cls, name: str, title: str, caption: str, rows: list[dict[str, Cell]]) -> "Sheet":
        return cls(name, title, caption, list(rows[0]) if rows else [], [list(row.values()) for row in rows])

    @property
    def numeric(self) -> list[bool]:
        return [any(row[column].style == "number" for row in self.rows) for column in range(len(self.columns))]

    @property
    def reach(self) -> float:
        """How far from zero the intervals go, so that one scale serves every row."""
        changes = [cell.difference for row in self.rows for cell in row if cell.difference]
        return max((abs(end or 0) for each in changes for end in (each.low, each.mean, each.high)), default=0) or 1

    @property
    def files(self) -> dict[str, str]:
        """The text in each format, by its suffix."""
        return {"md": self.markdown(), "csv": self.csv(), "tex": self.latex()}

    def markdown(self) -> str:
        lines = [
            [markdown_text(title) for title in self.columns],
            ["--:" if numeric else ":--" for numeric in self.numeric],
            *([markdown_text(cell.whole) for cell in row] for row in self.rows),
        ]
        table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return f"### {markdown_text(self.title)}\n\n{table}\n{markdown_text(self.caption)}\n"

    def csv(self) -> str:
        rows = [[cell.values or {"": cell.whole} for cell in row] for row in self.rows]
        parts = [(at, part) for at in range(len(self.columns)) for part in {key: 0 for row in rows for key in row[at]}]
        header: list[Value] = [f"{self.columns[at]} {part}".strip() for at, part in parts]
        return csv_text([header, *([row[at].get(part) for at, part in parts] for row in rows)])

    def latex(self) -> str:
        header, *body = (
            " & ".join(map(_latex_text, line)) + r" \\"
            for line in (self.columns, *([cell.whole for cell in row] for row in self.rows))
        )
        alignment = "".join("r" if numeric else "l" for numeric in self.numeric)
        lines = [
            r"% Needs \usepackage{booktabs,adjustbox}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex_text(self.title.rstrip('.'))}{'' if self.title[-1:] == '?' else '.'} "
            rf"{_latex_text(self.caption)}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{adjustbox}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#$]", r"\\\g<0>", one_line(text))


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-\0", one_line(text)).translate(str.maketrans(_LATEX | {"\0": "{}"}))


def csv_text(rows: list[list[Value]]) -> str:
    """A spreadsheet runs text that starts like a formula, unless a quote comes first."""

    def inert(value: Value) -> Value:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) else value

    text = io.StringIO()
    csv.writer(text).writerows([inert(value) for value in row] for row in rows)
    return text.getvalue()
