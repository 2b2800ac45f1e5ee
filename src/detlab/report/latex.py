"""A table as LaTeX that stays legible in a two-column paper. One that is too large is split, and not shrunk."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from detlab.report.sheets import Sheet

# Widths are in points, at \footnotesize.
CHARACTER, GAP, WIDEST_COLUMN = 4.2, 8, 170
ONE_COLUMN, TWO_COLUMNS = 225, 470
MOST_LINES = 48

_ESCAPES = {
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
    "\0": "{}",
    "\1": r"\allowbreak{}",
}


def escape(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    # Two hyphens would become a dash, and a long path or hash needs places where its line may break.
    breakable = re.sub(r"\S{41,}", lambda word: "\1".join(re.findall(".{1,8}", word[0])), printable)
    return re.sub("-(?=-)", "-\0", breakable).translate(str.maketrans(_ESCAPES))


def floats(sheet: "Sheet") -> str:
    """One `table`, or `table*` where it needs both columns. The first has the label `tab:` and the sheet's name."""
    header, *body = texts = [sheet.columns, *([cell.in_print for cell in row] for row in sheet.rows)]
    natural = [CHARACTER * max(map(len, column)) for column in zip(*texts, strict=True)]
    widths = [min(width, WIDEST_COLUMN) + GAP for width in natural]
    kinds = [
        f"p{{{WIDEST_COLUMN}pt}}" if width > WIDEST_COLUMN else "r" if numeric else "l"
        for width, numeric in zip(natural, sheet.numeric, strict=True)
    ]
    heights = [1 + CHARACTER * max(map(len, row)) // WIDEST_COLUMN for row in body]
    title = sheet.title.rstrip(".")
    caption = " ".join([title + "." * (title[-1:] != "?"), sheet.caption, *sheet.notes])
    caption += " The best AP is in bold." * (sheet.best is not None)

    def line(row: list[str], columns: list[int], bold: bool = False) -> str:
        return " & ".join(rf"\textbf{{{escape(row[at])}}}" if bold else escape(row[at]) for at in columns) + r" \\"

    lines = [r"% Needs \usepackage{booktabs,adjustbox}"]
    parts = [
        (rows, [0, *(at + 1 for at in others)])
        for rows in _chunks(heights, MOST_LINES)
        for others in _chunks(widths[1:], TWO_COLUMNS - sum(widths[:1]))
    ]
    for place, (rows, columns) in enumerate(parts if header else []):
        environment = "table" if sum(widths[at] for at in columns) <= ONE_COLUMN else "table*"
        lines += [
            rf"\begin{{{environment}}}",
            r"\centering",
            rf"\caption{{{escape(f'{title} (continued).' if place else caption)}}}",
            rf"\label{{tab:{sheet.name}{f':{place + 1}' * bool(place)}}}",
            r"\footnotesize\setlength{\tabcolsep}{4pt}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{''.join(kinds[at] for at in columns)}}}",
            *(r"\toprule", line(header, columns), r"\midrule"),
            *(line(body[row], columns, row == sheet.best) for row in rows),
            *(r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}", rf"\end{{{environment}}}"),
        ]
    return "\n".join(lines) + "\n"


def _chunks(sizes: list[float], most: float) -> Iterator[list[int]]:
    """The places of consecutive items, in groups whose sizes add up to at most `most`."""
    chunk: list[int] = []
    for place, size in enumerate(sizes):
        if chunk and size + sum(sizes[at] for at in chunk) > most:
            yield chunk
            chunk = []
        chunk.append(place)
    yield chunk
