"""Example images for the data card, with their boxes drawn."""

from pathlib import Path

import cv2
import numpy as np

from detlab.data.curation.data_card import Picture
from detlab.data.drawing import IGNORED, class_colour, draw_boxes
from detlab.data.images import read_image, resize_to_fit
from detlab.data.record import Dataset, Split

FRAME = (640, 480)
_SHOWN = {"train": (0.1, 0.5, 0.9, 1.0), "val": (0.5, 1.0)}
"""Quantiles of the number of objects in an image."""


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
    colours = [
        IGNORED if split.ignored[row] else class_colour(split.labels[row]) for row in range(rows.start, rows.stop)
    ]
    canvas = draw_boxes(canvas, np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), colours)
    return cv2.imencode(".jpg", canvas[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
