"""The study's `evaluate` section."""

from typing import Any, Literal

from pydantic import Field

from detlab.study.base import Name, Section

Protocol = Literal["coco", "visdrone", "ultralytics"]


def default_protocol(format: str) -> Protocol:
    return "visdrone" if format == "visdrone" else "coco"


class EvaluateSettings(Section):
    protocol: Protocol | None = Field(None, description="By default `visdrone` on VisDrone's format, else `coco`")
    confidence: float = Field(0.001, ge=0, lt=1, description="The lowest confidence that is scored")
    iou: float = Field(0.7, gt=0, le=1, description="The overlap at which NMS drops the weaker box")
    max_detections: int = Field(500, ge=1, description="The most boxes kept for an image")
    slice: int | None = Field(None, ge=32, description="Also detect on tiles of this many pixels of the frame")
    slice_overlap: float = Field(0.2, ge=0, lt=1, description="The share of a tile that its neighbour repeats")
    test: list[Name] = Field([], description="Runs that are also scored on the test split")

    def protocol_for(self, format: str) -> Protocol:
        """The protocol that leads on a dataset that was read from this format."""
        return self.protocol or default_protocol(format)

    def scoring(self) -> dict[str, Any]:
        """The settings that can change a score."""
        return self.model_dump(mode="json", exclude={"test"})
