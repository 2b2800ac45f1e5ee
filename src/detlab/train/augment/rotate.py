"""Rotation, for images that have no "up", such as those taken straight down from the air."""

import cv2
import numpy as np

from detlab.data.images import GREY
from detlab.train.augment.sample import Sample, still_visible


def rotate(sample: Sample, random: np.random.Generator, degrees: float = 180) -> Sample:
    """Turn the sample about its centre by up to `degrees`, either way.

    An object's new box is the one around the ellipse that fills its old box (Kalra et al., "Towards Rotation
    Invariance in Object Detection", 2021). The box around its turned corners would be up to twice too large in area.
    An ignored region does get that box, so that all of it stays covered.
    """
    if not 0 <= degrees <= 180:
        raise ValueError(f"degrees must be from 0 to 180, not {degrees}")
    side = len(sample.image)
    # OpenCV's coordinates count from the first pixel's centre.
    matrix = cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, random.uniform(-degrees, degrees), 1)
    image = cv2.warpAffine(sample.image, matrix, (side, side), borderValue=(GREY,) * 3)

    turn, (first, last) = matrix[:, :2], sample.boxes.T.reshape(2, 2, -1)
    centres, radii = turn @ ((first + last - side) / 2) + side / 2, (last - first) / 2
    radii = np.where(sample.ignored, np.abs(turn) @ radii, np.sqrt(turn**2 @ radii**2))
    whole = np.vstack([centres - radii, centres + radii])
    cut = whole.clip(0, side)
    return sample._replace(image=image, boxes=cut.T).select(still_visible(whole, cut, sample.ignored))


def rotate90(sample: Sample, random: np.random.Generator) -> Sample:
    """Turn the sample by none, one, two or three quarter turns. No pixel is lost, and every box stays exact."""
    image, boxes, side = sample.image, sample.boxes, len(sample.image)
    for _ in range(random.integers(4)):
        image = cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE)
        left, top, right, bottom = boxes.T
        boxes = np.column_stack([side - bottom, left, side - top, right])
    return sample._replace(image=image, boxes=boxes)
