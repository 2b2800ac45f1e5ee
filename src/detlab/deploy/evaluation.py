"""Runs a model over a split, as scoring needs it."""

from pathlib import Path

from tqdm import tqdm

from detlab.data.images import read_image
from detlab.data.record import Dataset, Detections, Split
from detlab.deploy.pipeline import Pipeline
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
    found = Pipeline(runner, settings, multi_label=True).stream([images / file for file in split.files], read_image)
    shown = tqdm(found, "Detecting", len(split), leave=False, unit="image", disable=None)
    return Detections.gather([boxes for _, _, boxes in shown])


def validate(runner: Runner, dataset: Dataset, images: Path, settings: EvaluateSettings) -> dict[str, float | None]:
    """AP, AP50 and the rest on `val`, under the study's protocol."""
    split, protocol = dataset.splits["val"], settings.protocol or default_protocol(dataset.format)
    return score(split, detect_with(runner, split, images, settings), dataset.classes, protocol, dataset.format).summary
