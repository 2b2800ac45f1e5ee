"""What a path says about its image: its split, and the flight or video that it was cut from."""

import posixpath
import re
import unicodedata
from functools import lru_cache

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "testdev"), "test"),
}
_VIDEO = r"(?:video|vid|clip|flight|seq|sequence|mvi)[-_ ]?\d+"
_FLIGHTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?:^|/)(\d{7})_\d{5}_d_\d{7}[^/]*$",  # VisDrone
        r"([^/]+[._](?:mp4|mov|avi|mkv))[-_#/][^/]*\d[^/]*$",  # drive_mp4-12, drive.mp4/12
        r"([^/]+?)[-_ ]frame[-_ ]?\d+[^/]*$",  # drive_frame_12
        rf"((?:[^/]*[^a-z/])?(?<![a-z]){_VIDEO})[-_ /][^/]*\d[^/]*$",  # video3_12, seq3/12
        rf"((?:[^/]*[^a-z/])?(?<![a-z]){_VIDEO})/(?:images|img1?|frames)/[^/]*$",  # seq3/img1/12
        r"^((?:.*/)?frame)[-_ ]?\d+[^/]*$",  # drive/frame_12
        r"([^/]+)\.rf\.[0-9a-z]+\.\w+$",  # Roboflow's augmented copies of one image
    )
]


def comparable(path: str) -> str:
    """macOS spells an accent as two characters in a file's name, where a label file has one."""
    return unicodedata.normalize("NFC", path)


def stem(file: str) -> str:
    return posixpath.splitext(posixpath.basename(file))[0]


@lru_cache(maxsize=1024)
def split_of(path: str) -> str | None:
    """The split that a path names, innermost part first, as in `VisDrone2019-DET-val` or `train2017`."""
    for part in reversed(path.lower().split("/")):
        if named := [_SPLIT_WORDS[word] for word in re.findall(r"[a-z]+", part) if word in _SPLIT_WORDS]:
            return named[-1]
    return None


def flight_of(file: str, pattern: str | None = None) -> str | None:
    """None for an image that stands alone."""
    for candidate in [re.compile(pattern)] if pattern else _FLIGHTS:
        if found := candidate.search(comparable(file)):
            return found[1]
    return None
