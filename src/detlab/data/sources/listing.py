"""Which files of a folder can belong to a dataset."""

import os
from collections.abc import Iterator
from pathlib import Path

from detlab.errors import InputError
from detlab.study.data_yaml import YAML_SUFFIXES, Location

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif")
LABEL_SUFFIXES = (".txt", ".json", ".xml", ".yaml", ".yml", ".names", ".labels")
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found")


def is_image(file: str) -> bool:
    return file.lower().endswith(IMAGE_SUFFIXES)


def list_files(location: Location) -> list[str]:
    """The dataset's images and label files, as sorted POSIX paths from its root."""
    return sorted(set(_files(location)))


def has_images(location: Location) -> bool:
    return any(is_image(file) and (location.root / file).exists() for file in _files(location))


def _files(location: Location) -> Iterator[str]:
    for member in location.members or [""]:
        if (path := location.root / member).is_dir():
            for file in _walk(path, member and f"{member}/", ()):
                if location.description in (None, file) or not file.lower().endswith(YAML_SUFFIXES):
                    yield file
        elif member and path.is_file():
            yield member


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    """Follows links, since datasets are often assembled from them, but not round in a circle."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                continue
            if entry.is_dir():
                yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", (*above, real))
            elif entry.name.lower().endswith(IMAGE_SUFFIXES + LABEL_SUFFIXES):
                file = prefix + entry.name
                if not file.isprintable() and any(char in "\r\n" or "\ud800" <= char <= "\udfff" for char in file):
                    raise InputError(f"the name of {file!a} has a line break or is not UTF-8. Rename it.")
                yield file
