"""What `detlab.load` gives: a model that turns images, folders and videos into boxes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detlab.data.classes import match_classes
from detlab.data.images import Image
from detlab.deploy.inference.pipeline import Pipeline
from detlab.deploy.inference.sources import Picture, Source, pictures
from detlab.deploy.metadata import Description
from detlab.deploy.runtimes import open_runner
from detlab.deploy.runtimes.base import Options
from detlab.errors import InputError, nearest
from detlab.models.nms import Boxes
from detlab.study.evaluate import EvaluateSettings


@dataclass(frozen=True, eq=False)
class Prediction:
    """The boxes of one image or frame."""

    name: str
    file: Path | None
    rows: Boxes
    """(n, 6), best first: x1, y1, x2, y2 in the image's pixels, confidence, and an index into the classes."""

    @property
    def boxes(self) -> NDArray[np.float32]:
        return self.rows[:, :4]

    @property
    def scores(self) -> NDArray[np.float32]:
        return self.rows[:, 4]

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.rows[:, 5].astype(np.int64)


class Predictor:
    """A model that is ready to predict. `detlab.load` makes one, and describes the arguments.

    >>> for found in detlab.load("bundle").predict("photos"):
    ...     print(found.name, found.boxes, found.scores, found.labels)
    """

    def __init__(
        self,
        path: Path,
        options: Options,
        settings: EvaluateSettings,
        multi_label: bool,
        trim: bool,
        class_confidence: Mapping[str, float] | None = None,
        caps_each_tile: bool = False,
    ) -> None:
        self.path, self.device, self.multi_label, self._options = path, options.device, multi_label, options
        self.max_detections = settings.max_detections
        runner = open_runner(path, options)
        thresholds = _thresholds(runner.description.classes, settings.confidence, class_confidence or {})
        self._thresholds = np.array(thresholds, np.float32)
        # Each class's own threshold comes after NMS and the cap, as it did when the threshold was chosen.
        settings = settings.model_copy(update={"confidence": min(thresholds)})
        self._single = Pipeline(runner, settings, multi_label, trim, caps_each_tile=caps_each_tile)
        shares_cores = options.device == "cpu" and options.threads > 1
        self._many = None if shares_cores else self._single

    @property
    def description(self) -> Description:
        return self._single.runner.description

    @property
    def classes(self) -> list[str]:
        return self.description.classes

    def predict(self, source: Source) -> list[Prediction]:
        """From an image, a video, a folder, an array, or a list of them."""
        return list(self.each(source))

    __call__ = predict

    def each(self, source: Source) -> Iterator[Prediction]:
        """`predict`, one image or frame at a time, so that memory stays flat on a long video."""
        return (Prediction(picture.name, picture.file, rows) for picture, _, rows in self.stream(source))

    def stream(self, source: Source) -> Iterator[tuple[Picture, Image, Boxes]]:
        """`each`, with the pixels."""
        try:
            for picture, image, boxes in self._detect(pictures(source)):
                yield picture, image, boxes[boxes[:, 4] > self._thresholds[boxes[:, 5].astype(int)]]
        except FloatingPointError as error:
            raise InputError(f"{self.path}: {error} Use an FP32 export, or train the model again.") from None

    def _detect(self, remaining: Iterator[Picture]) -> Iterator[tuple[Picture, Image, Boxes]]:
        first = list(islice(remaining, 2))
        if len(first) == 1:
            image = first[0].read()
            yield first[0], image, self._single.detect([image])[0]
        else:
            yield from self._for_many().stream(chain(first, remaining), Picture.read)

    def _for_many(self) -> Pipeline:
        """One image on each core beats every core on one image, so a CPU gets a second session for this."""
        if self._many is None:
            self._many = replace(self._single, runner=open_runner(self.path, replace(self._options, many=True)))
        return self._many


def _thresholds(classes: list[str], confidence: float, by_name: Mapping[str, float]) -> list[float]:
    """For each class."""
    thresholds = [confidence] * len(classes)
    for (name, value), label in zip(by_name.items(), match_classes(list(by_name), classes).indices, strict=True):
        if label is None:
            raise InputError(f"The model has no class '{name}'. {nearest(name, classes)}")
        if not 0 <= value < 1:
            raise InputError(f"The confidence of '{name}' must be at least 0 and under 1, and is {value}.")
        thresholds[label] = value
    return thresholds
