"""The file, under version control, that lists the images which people have excluded from training."""

from collections.abc import Set
from pathlib import Path

from detlab.data.naming import comparable
from detlab.errors import InputError
from detlab.files import write_text

_HEADING = "# Images left out of training: one path a line, from the dataset's folder."


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n") if path.exists() else [_HEADING]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _image(line: str) -> str:
    return comparable(line.strip().replace("\\", "/").removeprefix("./"))


def read_exclusions(path: Path) -> set[str]:
    return {image for line in _lines(path) if not line.lstrip().startswith("#") and (image := _image(line))}


def amend_exclusions(path: Path, added: Set[str], removed: Set[str]) -> None:
    """Leaves every other line as people wrote it."""
    gone = set(map(comparable, removed))
    new = sorted(set(map(comparable, added)) - read_exclusions(path))
    lines = [line for line in _lines(path) if _image(line) not in gone]
    lines += [f"./{image}" if image.startswith(("#", " ")) else image for image in new]
    write_text(path, "".join(f"{line}\n" for line in lines))
