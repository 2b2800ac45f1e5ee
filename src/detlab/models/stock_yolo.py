"""Ultralytics' own models, from the model YAMLs that it ships."""

from pathlib import Path
from typing import Any

import ultralytics

from detlab.models.built_in import BUILT_IN
from detlab.models.specs import Spec, read_spec
from detlab.study.model import ModelSettings

_FOLDER = Path(ultralytics.__file__).parent / "cfg" / "models"


def stock_yolo(class_count: int, settings: ModelSettings) -> Spec:
    entry = BUILT_IN[settings.model]
    spec = _yolo11_p2() if entry.yaml == "11/yolo11-p2.yaml" else read_spec(_FOLDER / str(entry.yaml))
    return spec | {"scale": entry.scale}


def _yolo11_p2() -> Spec:
    """Ultralytics has no such file, so this is YOLOv8-P2's neck with YOLO11's blocks."""
    head: list[Any] = []
    for lateral, width in ((6, 512), (4, 256), (2, 128)):
        head += [[-1, 1, "nn.Upsample", [None, 2, "nearest"]], [[-1, lateral], 1, "Concat", [1]]]
        head += [[-1, 2, "C3k2", [width, False]]]
    for lateral, width in ((16, 256), (13, 512), (10, 1024)):
        head += [[-1, 1, "Conv", [width // 2, 3, 2]], [[-1, lateral], 1, "Concat", [1]]]
        head += [[-1, 2, "C3k2", [width, width == 1024]]]
    return read_spec(_FOLDER / "11/yolo11.yaml") | {"head": [*head, [[19, 22, 25, 28], 1, "Detect", ["nc"]]]}
