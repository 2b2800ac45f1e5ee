"""The study's `targets` section."""

from typing import Literal

from pydantic import Field

from detlab.study.base import Section


class Target(Section):
    runtime: Literal["onnxruntime", "openvino", "tensorrt", "torch"] = Field(description="What runs the export")
    precision: Literal["fp32", "fp16", "int8"] = Field("fp32", description="The precision to build")
    device: str | None = Field(None, description="The hardware that it must be measured on, such as `Tesla T4`")
