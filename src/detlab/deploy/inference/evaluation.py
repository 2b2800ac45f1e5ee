"""The one way to score a model on a split: for the training curve, `evaluate`, exports, reviews and `detlab eval`."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from detlab.data.cache import ImageCache
from detlab.data.classes import match_classes
from detlab.data.images import Image, read_image
from detlab.data.record import Dataset, Detections, Split
from detlab.deploy.inference.pipeline import Pipeline
from detlab.deploy.metadata import Frame
from detlab.deploy.runtimes import open_runner
from detlab.deploy.runtimes.base import Options, Runner
from detlab.score.evaluation import Evaluation
from detlab.study import devices
from detlab.study.evaluate import EvaluateSettings


def open_stored(folder: Path, frame: Frame | None = None) -> Runner:
    """One of the lab's own stored models, in FP32. By default its input is the square that it was trained on."""
    return open_runner(folder, Options(devices.torch_device(), many=True, frame=frame, trust=True))


def evaluate(
    runner: Runner,
    dataset: Dataset,
    images: Path,
    settings: EvaluateSettings,
    split: Split | None = None,
    predictions: bool = False,
) -> Evaluation:
    """Run a model over `split`, by default the validation split, whose files lie under `images`.

    With `predictions`, the same pass also gives the boxes that `detlab predict` would. Raises FloatingPointError if the
    network's output is not finite.

        >>> evaluate(open_stored(folder), dataset, images, study.evaluate).scores().summary["AP"]
    """
    split = dataset.splits["val"] if split is None else split
    classes = runner.description.classes
    # Classes that the dataset lacks are dropped before NMS, so that they cannot use up `max_detections`.
    shared = [own for own, _ in match_classes(classes, dataset.classes).pairs]
    scoring = Pipeline(runner, settings, multi_label=True, labels=None if len(shared) == len(classes) else shared)
    others = [Pipeline(runner, settings, multi_label=False)] if predictions else []
    # Tiles are cut from the full image, and only curated images have the hash that the cache goes by.
    cache = ImageCache(split, images, runner.description.frame) if all(split.digests) and not settings.slice else None

    def read(index: int) -> Image:
        return read_image(images / split.files[index]) if cache is None else cache[index]

    stream = scoring.stream_with(others, range(len(split) if shared else 0), read)
    rows = []
    for index, image, found in tqdm(stream, "Detecting", len(split), leave=False, unit="image", disable=None):
        for boxes in found:
            boxes[:, :4] *= np.tile(split.sizes[index] / image.shape[1::-1], 2)
        rows.append(found)
    detections = Detections.gather([found[0] for found in rows])
    predicted = Detections.gather([found[1] for found in rows]) if predictions else None
    protocol = settings.protocol_for(dataset.format)
    return Evaluation.match(dataset, split, classes, detections, protocol, predicted, settings.max_detections)
