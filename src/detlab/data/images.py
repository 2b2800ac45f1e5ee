"""The one way that an image file becomes a network's input."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from detlab.errors import InputError

Image = NDArray[np.uint8]
"""(height, width, 3), RGB."""
GREY = 114
"""What fills the part of an input that the image does not cover."""


def read_image(path: Path) -> Image:
    """Upright by its EXIF tag, 8 bits, three channels."""
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
    except (OSError, cv2.error) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from None
    if image is None:
        raise InputError(f"{path} cannot be read as an image. Replace or remove it.")
    return image


def fitted_size(size: tuple[int, int], frame: tuple[int, int]) -> tuple[int, int]:
    """The (width, height) at which an image of `size` just fits `frame`, keeping its shape."""
    zoom = min(frame[0] / size[0], frame[1] / size[1])
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


def resize_to_fit(image: Image, frame: tuple[int, int]) -> Image:
    """Bilinear, as Ultralytics' runtimes resize, so that an export sees what the model was trained on."""
    return cv2.resize(image, fitted_size((image.shape[1], image.shape[0]), frame), interpolation=cv2.INTER_LINEAR)


def _margins(fitted: tuple[int, int], frame: tuple[int, int]) -> tuple[int, int]:
    return (frame[0] - fitted[0]) // 2, (frame[1] - fitted[1]) // 2


def letterbox(image: Image, frame: tuple[int, int]) -> Image:
    """Centre a fitted image in a grey frame of (width, height)."""
    height, width = image.shape[:2]
    left, top = _margins((width, height), frame)
    right, bottom = frame[0] - width - left, frame[1] - height - top
    return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(GREY,) * 3)


def undo_letterbox(found: NDArray[np.float32], size: tuple[int, int], frame: tuple[int, int]) -> NDArray[np.float32]:
    """Move rows that start x1, y1, x2, y2 from the frame back onto the original image of `size`."""
    fitted = fitted_size(size, frame)
    corners = (found[:, :4] - np.tile(_margins(fitted, frame), 2)) * np.tile(np.divide(size, fitted), 2)
    return np.hstack([corners.clip(0, np.tile(size, 2)), found[:, 4:]], dtype=np.float32)
