"""The portable file that a target needs. Targets that need the same one share it. Light to import."""

from dataclasses import dataclass, replace

from detlab.deploy.metadata import Frame
from detlab.study.targets import Precision

STORED = "stored"
"""The kind of a form that is the stored model itself, and has no file of its own."""


@dataclass(frozen=True)
class Form:
    """What goes into a file. A runtime's `form(target)` gives the one that a target needs.

    >>> Form("onnx", "fp16", frame=(640, 384), nms=True).name
    'onnx-fp16-640x384-nms'
    """

    kind: str
    """The `kind` of the runtime that writes it."""
    precision: Precision = "fp32"
    frame: Frame | None = None
    """None for the square that the model was trained on."""
    max_batch: int = 1
    nms: bool = False
    calibration_images: int = 0

    @property
    def onnx(self) -> "Form | None":
        """The ONNX file that is shipped with this one."""
        if self.kind == STORED:
            return None
        return self if self.kind == "onnx" else replace(self, kind="onnx", precision="fp32", calibration_images=0)

    @property
    def name(self) -> str:
        parts = (
            self.kind,
            self.precision,
            self.calibration_images and f"from{self.calibration_images}",
            self.frame and f"{self.frame[0]}x{self.frame[1]}",
            self.max_batch > 1 and f"batch{self.max_batch}",
            self.nms and "nms",
        )
        return "-".join(str(part) for part in parts if part)
