"""What a person sees of a training: whole lines that read the same in a terminal and a log, and the first batch."""

import math
import time
from datetime import timedelta
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from detlab.data.drawing import class_colour, draw_boxes
from detlab.files import replacing
from detlab.train.loader import Batch

_GAP = 2
QUIET_SECONDS = 30
"""The longest gap between lines. Each line reads the losses from the device, which makes the host wait for it."""


class Progress:
    def __init__(self, label: str, epochs: int, steps: int, first_epoch: int) -> None:
        self.label, self.epochs, self.steps = label, epochs, steps
        self.first_step = first_epoch * steps
        self.started = self.spoke = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self.spoke > QUIET_SECONDS

    def line(self, done: int, figures: dict[str, float]) -> str:
        """`done` counts batches from the start of training."""
        self.spoke = time.monotonic()
        left = (self.spoke - self.started) / (done - self.first_step) * (self.epochs * self.steps - done)
        epoch, step = divmod(done - 1, self.steps)
        place = f"epoch {epoch + 1}/{self.epochs}" + (f" step {step + 1}/{self.steps}" if done % self.steps else "")
        values = "  ".join(f"{name.removeprefix('loss/')} {value:.3f}" for name, value in figures.items())
        return f"{self.label}  {place}  {values}  {timedelta(seconds=round(left))} left"


def draw_batch(path: Path, images: Tensor, batch: Batch) -> None:
    """The first sixteen samples, in rows of four. Importing torchvision for this would slow each start."""
    pictures = (images[:16].permute(0, 2, 3, 1) * 255).round().to("cpu", torch.uint8).numpy()
    side, columns = pictures.shape[1] + _GAP, min(len(pictures), 4)
    sheet = Image.new("RGB", (side * columns, side * math.ceil(len(pictures) / columns)))
    samples = zip(pictures, batch.boxes.split(batch.counts), batch.classes.split(batch.counts), strict=False)
    for place, (pixels, boxes, classes) in enumerate(samples):
        picture = draw_boxes(pixels, boxes.tolist(), [class_colour(label) for label in classes.tolist()])
        sheet.paste(Image.fromarray(picture), (place % columns * side, place // columns * side))
    with replacing(path) as draft:
        sheet.save(draft, quality=85)
