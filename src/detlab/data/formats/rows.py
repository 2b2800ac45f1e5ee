"""Text files with one row of numbers a box, and one file an image."""

import posixpath
from array import array
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from detlab.data import limits
from detlab.data.formats.folder import NO_LABEL_FILE, Folder, ImageEntry
from detlab.data.naming import stem


def pair(folder: Folder, images: Iterable[tuple[str, str]], label_of: Callable[[str], str | None]) -> list[ImageEntry]:
    """An entry for each readable (split, image). An image with no label file is background."""
    entries, claimed = [], dict[str, str]()
    for split, image in images:
        if not (size := folder.size(image, split)):
            continue
        entry = ImageEntry(split, image, stem(image), size, label_of(image))
        if entry.label_file is None:
            folder.remark(image, NO_LABEL_FILE)
        elif (other := claimed.setdefault(entry.label_file, image)) != image:
            folder.report(entry.label_file, None, f"could label {other} or {image}. Rename or remove one of them.")
        entries.append(entry)
    return entries


def report_strays(folder: Folder, splits: dict[str, str], claimed: Collection[str | None]) -> None:
    """Report each text file that belongs to no image, in the label folders that `splits` gives the split of."""
    for file in folder.texts.values():
        split = splits.get(posixpath.dirname(file))
        if split and file not in claimed and not stem(file).lower().startswith(("readme", "license", "classes")):
            folder.report_missing_image(file, split)


@dataclass(frozen=True)
class Rows:
    """The rows of many files. Row `i` is `values[starts[i]:starts[i] + widths[i]]`."""

    folder: Folder
    entries: list[ImageEntry]
    values: NDArray[np.float64]
    starts: NDArray[np.int64]
    widths: NDArray[np.int64]
    owners: NDArray[np.int64]
    lines: NDArray[np.int64]

    @classmethod
    def read(cls, folder: Folder, entries: list[ImageEntry]) -> "Rows":
        values, widths, line_counts = array("d"), array("q"), []
        for entry in entries:
            numbers, counts = _parse(folder, entry)
            values.extend(numbers)
            widths.extend(counts)
            line_counts.append(len(counts))
        width, per_file = np.array(widths, np.int64), np.array(line_counts, np.int64)
        owners = np.repeat(np.arange(len(entries)), per_file)
        lines = np.arange(len(width)) - (np.cumsum(per_file) - per_file)[owners] + 1
        rows = cls(folder, entries, np.array(values), np.cumsum(width) - width, width, owners, lines).keep(width > 0)
        return rows.without(
            rows.any(~(np.abs(rows.values) <= limits.COORDINATE)),
            lambda row: "a value is NaN, infinite or far too large. Correct or remove the row.",
        )

    def column(self, index: int) -> NDArray[np.float64]:
        return self.values[self.starts + index]

    def any(self, marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """For each row, whether it holds one of the marked values."""
        places = np.flatnonzero(marked)
        return np.searchsorted(places, self.starts + self.widths) > np.searchsorted(places, self.starts)

    def without(self, wrong: NDArray[np.bool_], explain: Callable[[NDArray[np.float64]], str]) -> "Rows":
        """Report the wrong rows, and go on with the rest."""
        for row in np.flatnonzero(wrong):
            entry, start = self.entries[self.owners[row]], self.starts[row]
            message = explain(self.values[start : start + self.widths[row]])
            self.folder.report(str(entry.label_file), int(self.lines[row]), message, entry)
        return self.keep(~wrong)

    def keep(self, kept: NDArray[np.bool_]) -> "Rows":
        return replace(
            self, starts=self.starts[kept], widths=self.widths[kept], owners=self.owners[kept], lines=self.lines[kept]
        )


def _parse(folder: Folder, entry: ImageEntry) -> tuple[list[float], list[int]]:
    """A file's numbers, and how many each line has: none for a line that is blank or has been reported."""
    if (file := entry.label_file) is None:
        return [], []
    path = folder.root / file
    if path.is_file() and path.stat().st_size > limits.LABEL_BYTES:
        folder.report(file, None, f"is over {limits.LABEL_BYTES >> 20} MB, the limit for one image's labels.", entry)
        return [], []
    numbers: list[float] = []
    counts = []
    text = folder.text(file, entry)
    lines = (
        map(_from_spreadsheet, text.split("\n")) if ";" in text or '"' in text else text.replace(",", " ").split("\n")
    )
    for number, line in enumerate(lines, 1):
        try:
            row = [*map(float, line.split())]
        except ValueError:
            row = []
            if line.lower().startswith("sep="):  # Excel's note of its separator
                counts.append(0)
                continue
            shown = line.strip()[:60]
            folder.report(
                file, number, f"{shown!r} is not a row of numbers between commas, semicolons or spaces.", entry
            )
        numbers += row
        counts.append(len(row))
    return numbers, counts


def _from_spreadsheet(line: str) -> str:
    """The line with spaces between its cells. Between semicolons, a comma is a decimal point."""
    line = line.replace('"', " ").strip("; ,\t")
    return line.replace(",", ".").replace(";", " ") if ";" in line else line.replace(",", " ")
