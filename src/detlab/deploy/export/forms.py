"""The portable file that a target needs. Targets that need the same one share it. Light to import."""

from dataclasses import dataclass, replace
from typing import Literal

from detlab.deploy.metadata import Frame
from detlab.study.targets import Precision, Target

FILES = {"onnx": "model.onnx", "openvino": "model.xml"}


@dataclass(frozen=True)
class Form:
    kind: Literal["onnx", "openvino", "stored"]
    precision: Precision = "fp32"
    frame: Frame | None = None
    """None for the square that the model was trained on."""
    max_batch: int = 1
    nms: bool = False
    calibration_images: int = 0

    @classmethod
    def of(cls, target: Target) -> "Form":
        frame = (target.input.width, target.input.height) if target.input else None
        if target.runtime == "torch":
            return cls("stored", frame=frame)
        # TensorRT calibrates as it builds.
        precision = "fp32" if (target.runtime, target.precision) == ("tensorrt", "int8") else target.precision
        images = target.calibration_images if precision == "int8" else 0
        kind: Literal["onnx", "openvino"] = "openvino" if target.runtime == "openvino" else "onnx"
        return cls(kind, precision, frame, target.max_batch, target.nms, images)

    @property
    def onnx(self) -> "Form | None":
        """The ONNX file that is shipped with this one."""
        if self.kind == "openvino":
            return replace(self, kind="onnx", precision="fp32", calibration_images=0)
        return self if self.kind == "onnx" else None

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
