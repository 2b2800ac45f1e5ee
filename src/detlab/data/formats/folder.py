"""What every format's reader is given, and fills in."""

import math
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

Box = tuple[float, float, float, float]
"""Left, top, width and height, in pixels."""
NO_LABEL_FILE = "has no label file, so it is kept as background."


@dataclass(frozen=True)
class ReadOptions:
    """The study's settings that change how labels are read."""

    extra_columns: str | None = None
    is_copy: bool = False
    """Whether the folder is a lab's copy, in which a path that leads to the original stands for its copy."""


@dataclass(frozen=True, slots=True)
class ImageEntry:
    """One image of one split."""

    split: str
    file: str
    id: int | str
    size: tuple[int, int]
    label_file: str | None


@dataclass(frozen=True)
class RawDataset:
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
    only_scored: NDArray[np.bool_] | None = None


@dataclass
class Folder:
    """A dataset's files, and the problems found in them so far."""

    root: Path
    files: list[str]
    options: ReadOptions = field(default_factory=ReadOptions)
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

    @cached_property
    def _splits_with_folders(self) -> set[str | None]:
        return {split_of(home) for home in set(map(posixpath.dirname, self.images))}

    def find_image(self, name: str, label_file: str, split: str) -> tuple[str | None, str]:
        """The image that a file of many images' labels calls `name`; or None, and why.

        Splits often reuse names, so an image is taken from another split's folder only where `name` says so.
        """
        paths = self.images_named(name)
        if split in self._splits_with_folders and split_of(posixpath.dirname(name.replace("\\", "/"))) is None:
            paths = [path for path in paths if split_of(posixpath.dirname(path)) in (split, None)]

        def nearness(path: str) -> tuple[bool, int, bool]:
            shared = len(posixpath.commonpath([path, label_file]))
            beside = comparable(path) == comparable(posixpath.join(posixpath.dirname(label_file), name))
            return beside, shared, split_of(posixpath.dirname(path)) == split

        if len(paths) > 1:
            best = max(map(nearness, paths))
            paths = [path for path in paths if nearness(path) == best]
        if len(paths) > 1:
            return None, f"{name} could be {paths[0]} or {paths[1]}. Put its folder before its name."
        if not paths:
            return None, f"{name} is not in the folder. Restore the image or remove its entry."
        return paths[0], ""

    def report_missing_image(self, label_file: str, split: str) -> None:
        message = "this label file has no image. Restore the image or remove the file."
        self.report(label_file, None, message, ImageEntry(split, label_file, "", (0, 0), label_file))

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


def size_fault(entry: ImageEntry, stated: tuple[int, int]) -> str | None:
    """What is wrong where the labels state another size than the image has. A side of 0 is not stated."""
    if all(side in (0, real) for side, real in zip(stated, entry.size, strict=True)):
        return None
    fix = "Label the image as it is now, or restore the one that was labelled."
    if stated == entry.size[::-1]:
        fix = "If it was labelled without its EXIF rotation, remove that tag; else correct `width` and `height`."
    return f"{entry.file} is {entry.size[0]}×{entry.size[1]}, but is labelled as {stated[0]}×{stated[1]}. {fix}"


def rotated(box: Box, degrees: float) -> Box:
    """The box that encloses `box` after it is turned about its centre."""
    if not degrees % 180:
        return box
    left, top, width, height = box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = width * cos + height * sin, width * sin + height * cos
    left, top = left + (width - across) / 2, top + (height - down) / 2
    return round(left, 2) + 0.0, round(top, 2) + 0.0, round(across, 2), round(down, 2)
