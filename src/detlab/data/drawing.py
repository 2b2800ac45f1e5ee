"""Draws boxes and their labels on an image, for every picture that detlab makes. Needs no torch."""

import colorsys
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
IGNORED: Colour = (170, 170, 170)
"""The colour of an ignored region."""


def class_colour(label: float) -> Colour:
    """Steps of the golden ratio keep the hues of any number of classes apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.8, 1))
    return red, green, blue


def draw_boxes(
    image: NDArray[np.uint8],
    corners: ArrayLike,
    colours: Sequence[Colour] | Colour,
    names: Sequence[str] | None = None,
    confidences: Sequence[float] | None = None,
    *,
    thickness: int | None = None,
    text_size: int | None = None,
    text_below: bool = False,
) -> NDArray[np.uint8]:
    """A copy of an image with boxes on it. The first box is drawn on top.

    Args:
        image: (height, width, 3), RGB.
        corners: (n, 4): x1, y1, x2, y2 in pixels.
        colours: One RGB colour for each box, or one for all.
        names: Each box's label, in any script. A character that no installed font has is written as its code point.
        confidences: Written after the names.
        thickness: Of the lines, in pixels; by default one for each 1,000 pixels of the longer side.
        text_size: In pixels; by default 11 times the thickness.
        text_below: Write the labels under the boxes, and not over them.

    Example:
        >>> drawn = draw_boxes(np.zeros((90, 160, 3), np.uint8), [[20, 30, 80, 70]], class_colour(0), ["car"], [0.9])
    """
    drawn = np.array(image, order="C")
    thickness = thickness or max(1, round(max(drawn.shape) / 1000))
    size, reach = text_size or 11 * thickness, 2 * max(drawn.shape)
    boxes = np.nan_to_num(np.reshape(corners, (-1, 4))).clip(-reach, reach).round().astype(int).tolist()
    each = np.broadcast_to(np.reshape(colours, (-1, 3)), (len(boxes), 3)).tolist()
    for place in reversed(range(len(boxes))):
        (left, top, right, bottom), colour = boxes[place], tuple(each[place])
        cv2.rectangle(drawn, (left, top), (right, bottom), colour, thickness)
        if names is not None:
            # The two parts are cached apart, so a video renders each name and each confidence once.
            parts = [names[place], *([] if confidences is None else [f"{confidences[place]:.2f}"])]
            label = np.hstack([_label(part, size, colour) for part in parts])
            _paste(drawn, label, left, bottom if text_below else top - len(label))
    return drawn


def _paste(image: NDArray[np.uint8], patch: NDArray[np.uint8], left: int, top: int) -> None:
    """Moves the patch inside the image, and cuts it only if it is the larger of the two."""
    patch = patch[: image.shape[0], : image.shape[1]]
    height, width = patch.shape[:2]
    top, left = min(max(top, 0), image.shape[0] - height), min(max(left, 0), image.shape[1] - width)
    image[top : top + height, left : left + width] = patch


@lru_cache(8192)
def _label(text: str, size: int, colour: Colour) -> NDArray[np.uint8]:
    runs = [(part, _font(file, size)) for part, file in font_runs(text)]
    widths = [font.getlength(part) for part, font in runs]
    patch = Image.new("RGB", (round(sum(widths)) + 4, round(1.3 * size)), colour)
    pen, ink = ImageDraw.Draw(patch), "black" if np.dot(colour, (0.3, 0.59, 0.11)) > 110 else "white"
    for place, (part, font) in enumerate(runs):
        pen.text((2 + sum(widths[:place]), size), part, ink, font, "ls")
    return np.asarray(patch)


def font_runs(text: str) -> list[tuple[str, str | None]]:
    """The text in pieces, each with the font file that draws it; None is Pillow's own font.

    One font draws all of it where one can, since some scripts join their letters or run from right to left.
    """
    text = " ".join(text.split())
    if text.isascii():
        return [(text, None)]
    if file := font_with(text):
        return [(text, file)]
    found = ((character, font_with(character)) for character in text)
    return [(character if file else f"[U+{ord(character):04X}]", file) for character, file in found]


@cache
def font_with(text: str) -> str | None:
    """The file of an installed font that has every character of the text."""
    return next((file for file in _font_files() if {*map(ord, text)} <= _characters(file)), None)


@cache
def _font_files() -> list[str]:
    """Matplotlib's own font first, which has Latin, Greek, Cyrillic, Hebrew and Arabic; then the machine's."""
    from matplotlib import font_manager, get_data_path

    def plainest_first(file: str) -> tuple[bool, bool, str]:
        name = Path(file).name.lower()
        return any(word in name for word in ("bold", "italic", "oblique", "light", "thin")), "sans" not in name, file

    installed = (file for file in font_manager.findSystemFonts() if "lastresort" not in file.lower())
    return [str(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf")), *sorted(installed, key=plainest_first)]


@lru_cache(64)
def _characters(file: str) -> set[int]:
    from matplotlib.ft2font import FT2Font

    try:
        # A font of fixed-size bitmaps, as some emoji fonts are, cannot be opened at a label's size.
        ImageFont.truetype(file, 11)
        return set(FT2Font(file).get_charmap())
    except (OSError, RuntimeError):
        return set()


@cache
def _font(file: str | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
