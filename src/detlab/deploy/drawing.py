"""Boxes on a picture."""

import cv2

from detlab.data.curation.examples import class_colour
from detlab.data.images import Image
from detlab.models.nms import Boxes


def draw(image: Image, boxes: Boxes, classes: list[str]) -> Image:
    """A copy, with the best boxes on top."""
    drawn = image.copy()
    line = max(1, round(max(image.shape) / 1000))
    for *corners, confidence, label in boxes[::-1].tolist():
        left, top, right, bottom = map(round, corners)
        colour = class_colour(label)
        cv2.rectangle(drawn, (left, top), (right, bottom), colour, line)
        text, scale = f"{classes[int(label)]} {confidence:.2f}", 0.35 * line
        (width, height), below = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
        top = max(top, height + below)
        cv2.rectangle(drawn, (left, top - height - below), (left + width, top), colour, cv2.FILLED)
        cv2.putText(drawn, text, (left, top - below), cv2.FONT_HERSHEY_SIMPLEX, scale, (0, 0, 0), 1, cv2.LINE_AA)
    return drawn
