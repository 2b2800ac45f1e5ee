"""Runs a model over a split, as scoring needs it."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from detlab.data.cache import ImageCache
from detlab.data.images import Image, read_image
from detlab.data.record import Dataset, Detections, Split
from detlab.deploy.inference.pipeline import Pipeline
from detlab.deploy.runtimes import open_runner
from detlab.deploy.runtimes.base import Options, Runner
from detlab.score.protocols import default_protocol, score
from detlab.study import devices
from detlab.study.evaluate import EvaluateSettings


def detect_split(model_folder: Path, split: Split, images: Path, settings: EvaluateSettings) -> Detections:
    """A stored model's detections, in FP32, on the square input that it was trained on and is exported with."""
    runner = open_runner(model_folder, Options(devices.torch_device(), many=True, trust=True))
    return detect_with(runner, split, images, settings)


def detect_with(runner: Runner, split: Split, images: Path, settings: EvaluateSettings) -> Detections:
    """Every model and export is scored on the same images, so they come from the cache unless they are to be sliced."""
    fitted = ImageCache(split, images, runner.description.frame)

    def read(index: int) -> Image:
        return read_image(images / split.files[index]) if settings.slice else fitted[index]

    found = Pipeline(runner, settings, multi_label=True).stream(range(len(split)), read)
    shown = tqdm(found, "Detecting", len(split), leave=False, unit="image", disable=None)
    rows = []
    for index, image, boxes in shown:
        boxes[:, :4] *= np.tile(split.sizes[index] / image.shape[1::-1], 2)
        rows.append(boxes)
    return Detections.gather(rows)


def validate(runner: Runner, dataset: Dataset, images: Path, settings: EvaluateSettings) -> dict[str, float | None]:
    """AP, AP50 and the rest on `val`, under the study's protocol."""
    split, protocol = dataset.splits["val"], settings.protocol or default_protocol(dataset.format)
    return score(split, detect_with(runner, split, images, settings), dataset.classes, protocol, dataset.format).summary
