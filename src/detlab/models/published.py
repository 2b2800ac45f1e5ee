"""Finds starting weights: a user's file or folder, or Ultralytics' published weights by name. Needs no torch."""

import re
from pathlib import Path

from filelock import FileLock

from detlab.errors import InputError, nearest
from detlab.models.built_in import BUILT_IN
from detlab.study.machine import cache_folder

RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
# The YOLOv5 weights that fit Ultralytics' present head end in "u".
PUBLISHED = {
    name: f"{name}{'u' * name.startswith('yolov5')}.pt" for name in BUILT_IN if re.fullmatch(r"yolov?\d+\w", name)
}


def locate(weights: str, root: Path | None) -> Path:
    """A path that exists wins over a name. Published weights are downloaded once, into the cache."""
    if (path := (root or Path()) / weights).exists():
        return path
    file = weights if weights in PUBLISHED.values() else PUBLISHED.get(weights.removesuffix(".pt"))
    if file is None:
        raise InputError(
            f"weights: '{weights}' is neither a file or folder in the lab nor the name of published weights. "
            f"{nearest(weights, PUBLISHED)}"
        )
    if not (path := cache_folder() / "weights" / file).exists():
        from detlab.data.sources.download import download

        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                download(f"{RELEASE}/{file}", path, f"fetch it elsewhere to {path}")
    return path
