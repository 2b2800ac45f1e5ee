"""What can be predicted on: images, folders, videos and arrays."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detlab.data.images import Image, read_image, to_rgb8
from detlab.data.result_files import SUMMARY
from detlab.data.sources.listing import IMAGE_SUFFIXES, LABEL_SUFFIXES, SYSTEM_FOLDERS
from detlab.deploy.inference import video
from detlab.errors import InputError

PICTURES, YOLO = "pictures", "yolo"
"""The folders of images that a prediction writes. They are not input for the next."""
_NOTES = {*LABEL_SUFFIXES, ".cache", ".csv", ".db", ".ini", ".md", ".srt", ".xml"}
"""The endings of files that often lie beside images, and that nobody takes for images."""


@dataclass(frozen=True, eq=False)
class Picture:
    """An image, or one frame of a video."""

    name: str
    """Its path from the folder that was given, with no suffix. A frame's ends in its number."""
    file: Path | None
    pixels: Image | None = None
    frame_rate: float | None = None
    """None unless it is a frame."""

    def read(self) -> Image:
        return read_image(self.file) if self.file and self.pixels is None else np.asarray(self.pixels)


@dataclass(frozen=True)
class Files:
    """The images and videos at a path."""

    names: dict[Path, str]
    """Each one's path from the folder that was given, with no suffix."""
    videos: dict[Path, tuple[int, float]]
    """Each video's length, in frames and seconds."""
    skipped: list[Path]
    """Files of kinds that are not read."""
    are_labelled: bool
    """Whether an image has a label file beside it."""

    @classmethod
    def at(cls, source: Path) -> "Files":
        if not source.exists():
            raise InputError(f"{source} does not exist. Give an image, a video or a folder.")
        if source.is_file():
            names, others = {source: source.stem}, []
        else:
            # A VisDrone split keeps its images one level down, and its result files are named without that level.
            root = source / "images" if (source / "images").is_dir() and (source / "annotations").is_dir() else source
            files, known = list(_walk(root, set())), (*IMAGE_SUFFIXES, *video.SUFFIXES)
            names = {file: file.relative_to(root).with_suffix("").as_posix() for file in files if _ends(file, known)}
            others = [file for file in files if file not in names]
            if not names:
                raise InputError(f"{source} holds no images or videos ({', '.join(sorted(known))}).")
        videos = {file: video.check_video(file) for file in names if _ends(file, video.SUFFIXES)}
        labels = {file.with_suffix("") for file in others if _ends(file, (".json", ".txt", ".xml"))}
        labelled = any(file.with_suffix("") in labels for file in names if file not in videos)
        return cls(names, videos, [file for file in others if file.suffix and not _ends(file, _NOTES)], labelled)

    def __len__(self) -> int:
        """Images and frames."""
        return len(self.names) + sum(frames - 1 for frames, _ in self.videos.values())

    @property
    def skipped_note(self) -> str:
        kinds = Counter(file.suffix.lower() for file in self.skipped)
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        return f"Skipped files that detlab does not read: {counts}, such as {self.skipped[0]}."

    def pictures(self) -> Iterator[Picture]:
        for file, name in self.names.items():
            if file not in self.videos:
                yield Picture(name, file)
                continue
            for number, (pixels, rate) in enumerate(video.read_frames(file, self.videos[file]), 1):
                yield Picture(f"{name}_{number:06}", file, pixels, rate)


One = str | PathLike[str] | NDArray[Any] | Files
Source = One | Iterable[One]


def media_files(source: Path) -> list[Path]:
    """The images and videos in a folder, or the one that `source` is."""
    files = _walk(source, set()) if source.is_dir() else [source]
    return [file for file in files if _ends(file, (*IMAGE_SUFFIXES, *video.SUFFIXES)) and file.is_file()]


def _ends(file: Path, suffixes: Iterable[str]) -> bool:
    return file.suffix.lower() in suffixes


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        own_output = path.name in (PICTURES, YOLO) and (folder / SUMMARY).is_file()
        if path.name.startswith(".") or path.name in SYSTEM_FOLDERS or own_output:
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _walk(path, seen)


def pictures(source: Source) -> Iterator[Picture]:
    for index, one in enumerate([source] if isinstance(source, str | PathLike | np.ndarray | Files) else source):
        if isinstance(one, str | PathLike):
            files = Files.at(Path(one))
            if files.skipped:
                warnings.warn(files.skipped_note, stacklevel=2)
            yield from files.pictures()
        elif isinstance(one, Files):
            yield from one.pictures()
        elif isinstance(one, np.ndarray):
            yield Picture(str(index), None, to_rgb8(one))
        else:
            raise InputError("An image must be a path, or a NumPy array of (height, width, bands) in RGB order.")
