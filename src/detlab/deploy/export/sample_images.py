"""The images on which an export is tried and calibrated."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detlab.data.images import GREY, letterbox, read_image, resize_to_fit
from detlab.deploy.metadata import INPUT, Frame
from detlab.deploy.runtimes.base import Pixels, network_input

RANGE_IMAGES = 16
_COLOURS = {
    "black": (0, 0, 0),
    "grey": (GREY, GREY, GREY),
    "white": (255, 255, 255),
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
}


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """At most `count`, evenly spaced, since neighbouring files are often frames of one flight."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def framed(file: Path, frame: Frame) -> Pixels:
    """The image, letterboxed, as a batch of one."""
    return letterbox(resize_to_fit(read_image(file), frame), frame)[None]


def extremes(frame: Frame) -> dict[str, Pixels]:
    """Blank and saturated images, which drive activations far beyond what real ones do."""
    shape = (1, frame[1], frame[0], 3)
    images = {name: np.full(shape, colour, np.uint8) for name, colour in _COLOURS.items()}
    return images | {"speckled": np.random.default_rng(0).integers(0, 2, shape, np.uint8) * np.uint8(255)}


def range_images(files: Sequence[Path], frame: Frame) -> list[Pixels]:
    """The real and extreme images that show what FP16 has to hold."""
    return [*(framed(file, frame) for file in spread(files, RANGE_IMAGES)), *extremes(frame).values()]


class CalibrationReader:
    """Gives ONNX Runtime's and ModelOpt's quantisers one image at a time, so that they need not all fit in memory."""

    def __init__(self, files: Sequence[Path], frame: Frame) -> None:
        self._files, self._frame = files, frame
        self.rewind()

    def inputs(self, file: Path) -> dict[str, NDArray[np.float32]]:
        return {INPUT: network_input(framed(file, self._frame))}

    def get_first(self) -> dict[str, NDArray[np.float32]]:
        return self.inputs(self._files[0])

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self._remaining, None)

    def rewind(self) -> None:
        self._remaining = map(self.inputs, self._files)
