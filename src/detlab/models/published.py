"""Finds starting weights: a user's file or folder, or Ultralytics' published weights by name. Needs no torch."""

import re
import shutil
import sys
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from detlab.errors import InputError, nearest
from detlab.files import replacing
from detlab.models.catalogue import BUILT_IN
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
        _download(f"{RELEASE}/{file}", path)
    return path


def _download(url: str, path: Path) -> None:
    print(f"Downloading {url}", file=sys.stderr)
    try:
        with replacing(path) as draft, urlopen(url, timeout=30) as response, draft.open("wb") as file:
            shutil.copyfileobj(response, file)
            if response.length:
                raise HTTPException(f"the last {response.length} bytes never came")
    except (OSError, HTTPException) as error:
        raise InputError(f"weights: {url} cannot be downloaded ({error}). Fetch it elsewhere to {path}.") from None
