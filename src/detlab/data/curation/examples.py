"""Example images for the data card, with their boxes drawn."""

import colorsys
from pathlib import Path

import cv2
import numpy as np

from detlab.data.curation.data_card import Picture
from detlab.data.images import read_image, resize_to_fit
from detlab.data.record import Dataset, Split

FRAME = (640, 480)
_SHOWN = {"train": (0.1, 0.5, 0.9, 1.0), "val": (0.5, 1.0)}
"""Quantiles of the number of objects in an image."""
_IGNORED = (170, 170, 170)


def class_colour(label: float) -> list[float]:
    """Steps of the golden ratio keep the hues of any number of classes apart."""
    return [255 * part for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.8, 1)]


def draw_examples(dataset: Dataset, root: Path, folder: Path) -> list[Picture]:
    (folder / "examples").mkdir()
    pictures = []
    for name, quantiles in _SHOWN.items():
        split = dataset.splits[name]
        objects = np.bincount(split.owners[~split.ignored], minlength=len(split))
        order = np.argsort(objects, kind="stable")
        for rank, image in enumerate(dict.fromkeys(int(order[round(q * (len(split) - 1))]) for q in quantiles)):
            file = f"examples/{name}-{rank}.jpg"
            (folder / file).write_bytes(_drawn(split, image, root))
            pictures.append(Picture(file=file, caption=f"{name}: {split.files[image]} (objects: {objects[image]})"))
    return pictures


def _drawn(split: Split, image: int, root: Path) -> bytes:
    canvas, rows = resize_to_fit(read_image(root / split.files[image]), FRAME), split.rows(image)
    boxes = split.boxes[rows] * canvas.shape[1] / split.sizes[image, 0]
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).clip(-1, max(FRAME)).round().astype(int).tolist()
    for corner, label, ignored in zip(corners, split.labels[rows], split.ignored[rows], strict=True):
        cv2.rectangle(canvas, corner[:2], corner[2:], _IGNORED if ignored else class_colour(label))
    return cv2.imencode(".jpg", canvas[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
