"""What can be predicted on: images, folders and videos."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import cv2
import numpy as np

from detlab.data.images import Image, read_image
from detlab.data.sources.listing import IMAGE_SUFFIXES
from detlab.errors import InputError

IMAGES = frozenset(IMAGE_SUFFIXES)
VIDEOS = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
SUMMARY, PICTURES = "prediction.json", "pictures"
"""What a prediction writes. Its annotated pictures are not input for the next."""

One = str | PathLike[str] | Image
Source = One | Iterable[One]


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


def files_in(source: Path) -> dict[Path, str]:
    """Each image and video, with its name."""
    if source.is_file():
        return {source: source.stem}
    if not source.is_dir():
        raise InputError(f"{source} does not exist. Give an image, a video or a folder.")
    # A VisDrone split keeps its pictures one level down, and its result files are named without that level.
    root = source / "images" if (source / "images").is_dir() and (source / "annotations").is_dir() else source
    found = {path: path.relative_to(root).with_suffix("").as_posix() for path in _walk(root, set())}
    if not found:
        raise InputError(f"{source} holds no images or videos ({', '.join(sorted(IMAGES | VIDEOS))}).")
    return found


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or (path.name == PICTURES and (folder / SUMMARY).is_file()):
            continue
        if path.is_dir():
            yield from () if path.resolve() in seen else _walk(path, seen)
        elif path.suffix.lower() in IMAGES | VIDEOS:
            yield path


def is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEOS


def pictures(source: Source) -> Iterator[Picture]:
    for index, one in enumerate([source] if isinstance(source, str | PathLike | np.ndarray) else source):
        if isinstance(one, str | PathLike):
            for file, name in files_in(Path(one)).items():
                yield from _frames(file, name) if is_video(file) else [Picture(name, file)]
        elif isinstance(one, np.ndarray) and one.dtype == np.uint8 and one.shape[2:] == (3,) and one.size:
            yield Picture(str(index), None, one)
        else:
            raise InputError("An image must be a path, or an array of (height, width, 3) bytes in RGB order.")


def _frames(file: Path, name: str) -> Iterator[Picture]:
    # FFmpeg would take the start of a relative name such as `http:1.mp4` for a protocol.
    video = cv2.VideoCapture(str(file.absolute()), cv2.CAP_FFMPEG)
    try:
        rate, number = video.get(cv2.CAP_PROP_FPS), 0
        while (frame := video.read()[1]) is not None:
            number += 1
            yield Picture(f"{name}_{number:06}", file, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), rate)
    finally:
        video.release()
    if not number:
        raise InputError(f"{file} cannot be read as a video. Replace it, or convert it to MP4.")
