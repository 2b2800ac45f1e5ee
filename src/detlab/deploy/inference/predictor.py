"""What `detlab.load` gives: a model that turns images, folders and videos into boxes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detlab.data.images import Image
from detlab.deploy.inference.pipeline import Pipeline
from detlab.deploy.inference.sources import Picture, Source, pictures
from detlab.deploy.metadata import Description
from detlab.deploy.runtimes import open_runner
from detlab.deploy.runtimes.base import Options
from detlab.errors import InputError
from detlab.models.nms import Boxes
from detlab.study.evaluate import EvaluateSettings


@dataclass(frozen=True, eq=False)
class Prediction:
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
    def __init__(self, path: Path, options: Options, settings: EvaluateSettings, multi_label: bool, trim: bool) -> None:
        self.path, self.device, self._options = path, options.device, options
        self._single = Pipeline(open_runner(path, options), settings, multi_label, trim)
        shares_cores = options.device == "cpu" and options.threads > 1
        self._many = None if shares_cores else self._single

    @property
    def description(self) -> Description:
        return self._single.runner.description

    @property
    def classes(self) -> list[str]:
        return self.description.classes

    def predict(self, source: Source) -> list[Prediction]:
        """From an image, a video, a folder, an RGB array, or a list of them."""
        return [Prediction(picture.name, picture.file, rows) for picture, _, rows in self.stream(source)]

    __call__ = predict

    def stream(self, source: Source) -> Iterator[tuple[Picture, Image, Boxes]]:
        """Each picture with its pixels and its boxes, in order, holding few in memory."""
        remaining = pictures(source)
        first = list(islice(remaining, 2))
        try:
            if len(first) == 1:
                image = first[0].read()
                yield first[0], image, self._single.detect([image])[0]
            else:
                yield from self._for_many().stream(chain(first, remaining), Picture.read)
        except FloatingPointError as error:
            raise InputError(f"{self.path}: {error} Use an FP32 export, or train the model again.") from None

    def _for_many(self) -> Pipeline:
        """One image on each core beats every core on one image, so a CPU gets a second session for this."""
        if self._many is None:
            self._many = replace(self._single, runner=open_runner(self.path, replace(self._options, many=True)))
        return self._many
