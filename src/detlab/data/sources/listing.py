"""Which files of a folder can belong to a dataset."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from detlab.errors import InputError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif")
LABEL_SUFFIXES = (".txt", ".json", ".yaml", ".yml", ".names", ".labels")
_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found")


def is_image(file: str) -> bool:
    return file.lower().endswith(IMAGE_SUFFIXES)


def list_files(root: Path, folders: Sequence[str] = ()) -> list[str]:
    """Images and label files under `root`, or under these folders of it, as sorted POSIX paths from `root`."""
    prefixes = [f"{folder}/" for folder in folders] or [""]
    return sorted(file for prefix in prefixes if (root / prefix).is_dir() for file in _walk(root / prefix, prefix, ()))


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    """Follows links, since datasets are often assembled from them, but not round in a circle."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _LITTER:
                continue
            if entry.is_dir():
                yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", (*above, real))
            elif entry.name.lower().endswith(IMAGE_SUFFIXES + LABEL_SUFFIXES):
                file = prefix + entry.name
                if not file.isprintable() and any(char in "\r\n" or "\ud800" <= char <= "\udfff" for char in file):
                    raise InputError(f"the name of {file!a} has a line break or is not UTF-8. Rename it.")
                yield file
