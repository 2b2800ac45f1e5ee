"""What a person sees of a training: whole lines that read the same in a terminal and a log, and the first batch."""

import time
from datetime import timedelta
from pathlib import Path

import torch
from torch import Tensor
from torchvision.transforms.functional import to_pil_image
from torchvision.utils import draw_bounding_boxes, make_grid

from detlab.files import replacing
from detlab.train.loader import Batch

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
    pictures = (images[:16] * 255).round().to("cpu", torch.uint8)
    drawn = [
        draw_bounding_boxes(picture, boxes, colors="yellow") if len(boxes) else picture
        for picture, boxes in zip(pictures, batch.boxes.cpu().split(batch.counts), strict=False)
    ]
    with replacing(path) as draft:
        to_pil_image(make_grid(drawn, nrow=4)).save(draft, quality=85)
