"""The images on which an export is tried."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from detlab.data.images import GREY, letterbox, read_image, resize_to_fit
from detlab.deploy.metadata import Frame
from detlab.deploy.runtimes.base import Pixels

T = TypeVar("T")

_COLOURS = {
    "black": (0, 0, 0),
    "grey": (GREY, GREY, GREY),
    "white": (255, 255, 255),
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
}


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count`, evenly spaced, since neighbouring files are often frames of one flight."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def framed(file: Path, frame: Frame) -> Pixels:
    return letterbox(resize_to_fit(read_image(file), frame), frame)[None]


def extremes(frame: Frame) -> dict[str, Pixels]:
    """Blank and saturated images, which drive activations far beyond what real ones do."""
    shape = (1, frame[1], frame[0], 3)
    images = {name: np.full(shape, colour, np.uint8) for name, colour in _COLOURS.items()}
    return images | {"speckled": np.random.default_rng(0).integers(0, 2, shape, np.uint8) * np.uint8(255)}
