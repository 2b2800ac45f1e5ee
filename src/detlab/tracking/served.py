"""A stored model as MLflow's `pyfunc`: encoded images in, boxes in their pixels out.

Every registered version names this module as its loader, so it must keep its place.
"""

import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, Object, Property

from detlab.errors import InputError
from detlab.study.devices import torch_device
from detlab.study.evaluate import EvaluateSettings

_NUMBERS = ("x1", "y1", "x2", "y2", "confidence")
_CONFIDENCE = 0.25
_DETECTION = Object([*(Property(name, DataType.double) for name in _NUMBERS), Property("class", DataType.string)])
SIGNATURE = ModelSignature(
    inputs=Schema([ColSpec(DataType.binary, "image")]),
    outputs=Schema([ColSpec(Array(_DETECTION), "detections")]),
    params=ParamSchema([ParamSpec("confidence", DataType.double, _CONFIDENCE)]),
)


class ServedDetector:
    def __init__(self, folder: Path) -> None:
        from detlab.deploy.inference.predictor import Predictor
        from detlab.deploy.runtimes.base import Options

        # Loading any pyfunc runs the code that it carries, so the caller already trusts this folder.
        options = Options(torch_device(), trust=True)
        self._predictor = Predictor(folder, options, EvaluateSettings(), multi_label=False, trim=True)

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        least = (params or {}).get("confidence", _CONFIDENCE)
        return pd.DataFrame({"detections": [self._detect(*row, least) for row in enumerate(model_input["image"])]})

    def _detect(self, index: int, encoded: bytes, least: float) -> list[dict[str, Any]]:
        from detlab.data.images import read_image

        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(encoded)
            try:
                image = read_image(Path(file.name))
            except InputError:
                message = f"Row {index} is not an image. Send a JPEG or PNG file's bytes, as base64 in JSON."
                raise MlflowException.invalid_parameter_value(message) from None
        (found,) = self._predictor.predict(image)
        return [
            {**dict(zip(_NUMBERS, numbers, strict=True)), "class": self._predictor.classes[int(label)]}
            for *numbers, label in found.rows[found.scores > least].tolist()
        ]


def _load_pyfunc(data_path: str) -> ServedDetector:
    """MLflow looks for this name."""
    return ServedDetector(Path(data_path))
