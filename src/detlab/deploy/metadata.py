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
    drops_weak_boxes: bool = False
    """True for a file with Ultralytics' NMS inside, whose confidence threshold is far above that of scoring."""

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
        """From the metadata of one of detlab's exports, or of a file that Ultralytics exported."""
        if "detlab_format" not in metadata:
            return cls._parse_ultralytics(metadata, file)
        refuse_newer(int(metadata["detlab_format"]), FORMAT, file)
        names, class_ids, (height, width), max_batch, gives_boxes = (
            ast.literal_eval(metadata[key]) for key in ("names", "class_ids", "imgsz", "max_batch", "end2end")
        )
        return cls(list(names.values()), class_ids, (width, height), max_batch, gives_boxes)

    @classmethod
    def _parse_ultralytics(cls, metadata: Mapping[str, Any], file: Path) -> "Description":
        try:
            values = {"args": "{}", "end2end": "False", "batch": "1", "channels": "3", **metadata}
            names, (height, width), options, end_to_end, batch, channels = (
                ast.literal_eval(values[key]) for key in ("names", "imgsz", "args", "end2end", "batch", "channels")
            )
            classes = [str(names[index]) for index in range(len(names))]
        except (KeyError, ValueError, SyntaxError, TypeError):
            raise InputError(
                f"{file} does not say what its classes and input are. Use an export of detlab's, or an ONNX file that "
                "Ultralytics exported."
            ) from None
        unsupported = {
            f"is a model for the task '{metadata.get('task')}'": metadata.get("task", "detect") != "detect",
            "is an RT-DETR": metadata.get("head") == "RTDETRDecoder" or "detr" in values.get("description", "").lower(),
            f"takes images of {channels} channels": channels != 3,
            f"takes batches of {batch} only": batch != 1 and not options.get("dynamic"),
        }
        if cause := next((cause for cause, holds in unsupported.items() if holds), None):
            raise InputError(f"{file} {cause}. Export a YOLO detector for RGB images, with batch=1.")
        nms = bool(options.get("nms"))
        return cls(classes, list(range(len(classes))), (width, height), 1, end_to_end or nms, nms)
