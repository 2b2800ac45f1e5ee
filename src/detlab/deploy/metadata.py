"""What a deployed model says about itself. In a file it is stored under the keys that Ultralytics reads."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detlab.errors import InputError, refuse_newer

FORMAT = 1
INPUT = "images"
OUTPUT = "output0"
STRIDE = 32

Frame = tuple[int, int]
"""Width and height."""


@dataclass(frozen=True)
class Description:
    classes: list[str]
    class_ids: list[int]
    frame: Frame
    max_batch: int = 1
    gives_boxes: bool = False
    """Whether the output is (B, n, 6) finished boxes, and not (B, 4 + classes, candidates)."""

    def metadata(self) -> dict[str, str]:
        values = {
            "detlab_format": FORMAT,
            "task": "detect",
            "names": dict(enumerate(self.classes)),
            "class_ids": self.class_ids,
            "imgsz": [self.frame[1], self.frame[0]],
            "channels": 3,
            "stride": STRIDE,
            "batch": 1,
            "max_batch": self.max_batch,
            "end2end": self.gives_boxes,
            "args": {"nms": self.gives_boxes},
        }
        return {key: str(value) for key, value in values.items()}

    @classmethod
    def parse(cls, metadata: Mapping[str, Any], file: Path) -> "Description":
        if "detlab_format" not in metadata:
            raise InputError(f"{file} was not exported by detlab. Use a file from runs/exports or from a bundle.")
        refuse_newer(int(metadata["detlab_format"]), FORMAT, file)
        names, class_ids, (height, width), max_batch, gives_boxes = (
            ast.literal_eval(metadata[key]) for key in ("names", "class_ids", "imgsz", "max_batch", "end2end")
        )
        return cls(list(names.values()), class_ids, (width, height), max_batch, gives_boxes)
