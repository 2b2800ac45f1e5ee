"""Sliced inference: small objects in a large frame are found on overlapping tiles, large ones on the whole."""

import math
from typing import NamedTuple

import numpy as np

from detlab.models.nms import Boxes

_EDGE = 2
"""A box that ends within this many pixels of a cut is taken to have been cut."""


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int


def windows(size: tuple[int, int], tile: int | None, overlap: float) -> list[Window]:
    """The whole image, then any tiles."""
    whole = Window(0, 0, *size)
    if tile is None or max(size) <= tile:
        return [whole]
    width, height = min(tile, size[0]), min(tile, size[1])
    lefts, tops = (_starts(length, tile, overlap) for length in size)
    return [whole, *(Window(left, top, width, height) for top in tops for left in lefts)]


def _starts(length: int, tile: int, overlap: float) -> list[int]:
    spare = max(0, length - tile)
    steps = math.ceil(spare / max(1, tile * (1 - overlap)))
    return [round(start) for start in np.linspace(0, spare, steps + 1)]


def place(boxes: Boxes, window: Window, size: tuple[int, int]) -> Boxes:
    """Move a window's boxes onto the image, less the fragments at its cuts, which NMS would not remove.

    An object that a cut divides is whole on the next tile if it is smaller than the overlap, and on the whole image.
    """
    edges = np.array([window.left, window.top, window.left + window.width, window.top + window.height])
    cuts = edges != (0, 0, *size)
    moved = boxes.copy()
    moved[:, :4] += np.tile(edges[:2], 2)
    return moved[~((np.abs(moved[:, :4] - edges) < _EDGE) & cuts).any(axis=1)]
