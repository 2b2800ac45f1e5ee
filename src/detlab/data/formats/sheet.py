"""What every format's reader is given, and fills in."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detlab.data.image_header import UNREADABLE, ImageError, read_header
from detlab.data.naming import comparable, split_of
from detlab.data.problems import Problem
from detlab.data.sources.listing import is_image


@dataclass(frozen=True, slots=True)
class ImageEntry:
    """One image of one split."""

    split: str
    file: str
    id: int | str
    size: tuple[int, int]
    label_file: str | None


@dataclass(frozen=True)
class Sheet:
    """A dataset in the order that it was read. The arrays have one row a box, as in `Split`."""

    classes: list[str]
    class_ids: list[int]
    entries: list[ImageEntry]
    owners: NDArray[np.int64]
    lines: NDArray[np.int64]
    boxes: NDArray[np.float64]
    labels: NDArray[np.int64]
    ignored: NDArray[np.bool_]
    areas: NDArray[np.float64]


@dataclass
class Folder:
    """A dataset's files, and the problems found in them so far."""

    root: Path
    files: list[str]
    problems: list[Problem] = field(default_factory=list)

    @cached_property
    def images(self) -> list[str]:
        return [file for file in self.files if is_image(file)]

    @cached_property
    def texts(self) -> dict[str, str]:
        """The `.txt` files, by their comparable path without the suffix."""
        return {comparable(file[:-4]): file for file in self.files if file.lower().endswith(".txt")}

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for image in self.images:
            for ending in endings(comparable(image)):
                index[ending].append(image)
        return index

    def images_named(self, path: str) -> list[str]:
        """The images that share the longest ending with a path, which may have been written on another machine."""
        found = (self._by_ending.get(ending) for ending in endings(comparable(path)))
        return next(filter(None, found), [])

    def report(self, file: str, line: int | None, message: str, entry: ImageEntry | None = None) -> None:
        split, image = (entry.split, entry.file) if entry else (None, None)
        self.problems.append(Problem(file, line, message, split=split, image=image))

    def remark(self, file: str, message: str) -> None:
        self.problems.append(Problem(file, None, message, broken=False))

    def text(self, file: str, entry: ImageEntry | None = None) -> str:
        try:
            return (self.root / file).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            self.report(file, line, "this is not UTF-8 text. Save the file as UTF-8.", entry)
        except OSError as error:
            self.report(file, None, f"cannot be read: {error.strerror}.", entry)
        return ""

    def size(self, image: str, split: str) -> tuple[int, int] | None:
        """Upright width and height, from the header alone."""
        try:
            with (self.root / image).open("rb") as stream:
                return read_header(stream).size
        except (ImageError, OSError) as error:
            message = str(error) if isinstance(error, ImageError) else UNREADABLE
        self.problems.append(Problem(image, None, message, split=split, image=image))
        return None

    def sort_into_splits(self, sources: Sequence[str]) -> dict[str, str]:
        """The split of each label file or folder. Those that name none are for training, unless others say so."""
        named = {source: split_of(source) for source in sources}
        if "train" not in named.values():
            return {source: split or "train" for source, split in named.items()}
        for source in (source for source, split in named.items() if split is None):
            self.remark(source or ".", "is not read, since its name has no 'train', 'val' or 'test' and others' do.")
        return {source: split for source, split in named.items() if split}


def endings(path: str) -> Iterator[str]:
    """`a/b/c`, `b/c`, `c`."""
    parts = posixpath.normpath(path.replace("\\", "/")).split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
