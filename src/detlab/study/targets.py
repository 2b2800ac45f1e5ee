"""The study's `targets` section."""

from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from detlab.study.base import Name, Section

Precision = Literal["fp32", "fp16", "int8"]
Side = Annotated[int, Field(ge=32, le=8192, multiple_of=32)]

TOLERANCES = {"fp32": 0.1, "fp16": 0.3, "int8": 1.5}


class Support(NamedTuple):
    """What a study may ask of a runtime."""

    precisions: tuple[Precision, ...]
    devices: tuple[str, ...]
    """`cpu`, `cuda` or both. The first is the default."""
    nms: bool = True
    """Whether it runs a graph that NMS can be put into."""


# Each runtime is one line here, and the module of the same name in `detlab.deploy.runtimes`.
RUNTIMES = {
    "onnxruntime": Support(("fp32", "fp16", "int8"), ("cpu", "cuda")),
    "openvino": Support(("fp32", "int8"), ("cpu",)),
    "tensorrt": Support(("fp32", "fp16", "int8"), ("cuda",)),
    "torch": Support(("fp32", "fp16"), ("cpu", "cuda"), nms=False),
}
if TYPE_CHECKING:
    RuntimeName = str
else:
    RuntimeName = Literal[*RUNTIMES]


class InputSize(Section):
    width: Side = Field(description="In pixels, a multiple of 32")
    height: Side = Field(description="In pixels, a multiple of 32")


class Timing(Section):
    batches: list[Annotated[int, Field(ge=1)]] = Field([], description="Batch sizes to time as well as 1")
    runs: int = Field(100, ge=1, description="Timed passes of the network, and as many from image to boxes")
    warmup: int = Field(10, ge=1, description="Passes that come first and are not timed")
    pause_ms: float | None = Field(
        None, ge=0, description="A pause between passes, against throttling; by default 200 on a GPU and 0 on a CPU"
    )
    threads: int | None = Field(None, ge=1, description="CPU threads; by default every core that the stage may use")
    confidence: float = Field(0.25, ge=0, lt=1, description="The lowest confidence kept from image to boxes")


class Variant(Section):
    precision: Precision | None = Field(None, description="In place of the target's")
    input: InputSize | None = Field(None, description="In place of the target's")


class Target(Section):
    runtime: RuntimeName = Field(description="What runs the export")
    precision: Precision = Field("fp32", description="The precision to build")
    device: str | None = Field(
        None,
        pattern=r"\w",
        description="`cpu`, `cuda` (any NVIDIA GPU), or the hardware that it must be measured on, such as `Tesla T4`; "
        "by default `cuda` for TensorRT, else `cpu`",
    )
    input: InputSize | None = Field(None, description="A rectangular input; by default the square that was trained on")
    max_batch: int = Field(1, ge=1, description="The export takes every batch size from 1 to this")
    nms: bool = Field(False, description="Put NMS into the graph, with the thresholds under `evaluate`")
    tolerance: float | None = Field(
        None, ge=0, description="The AP that it may lose; by default 0.1 in FP32, 0.3 in FP16 and 1.5 in INT8"
    )
    calibration_images: int = Field(300, ge=1, description="How many training images calibrate INT8")
    timing: Timing = Field(default_factory=Timing, description="How latency is measured")
    runs: dict[Name, Variant] = Field({}, description="Another precision or input for single runs")

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        support = RUNTIMES[self.runtime]
        for precision in (self.precision, *(variant.precision for variant in self.runs.values())):
            if precision and precision not in support.precisions:
                raise ValueError(f"{self.runtime} is not built in {precision}. Choose another precision or runtime.")
        if self.device and self.device.startswith("cuda:"):
            raise ValueError("a card's number belongs to a machine. Write `device: cuda` and set DETLAB_DEVICE there.")
        if self.device in ("cpu", "cuda") and self.device not in support.devices:
            raise ValueError(f"{self.runtime} does not run on {self.device}. Remove `device`, or change the runtime.")
        if self.nms and not support.nms:
            raise ValueError(f"{self.runtime} runs no graph that NMS could be put into. Remove `nms`.")
        if (largest := max(self.timing.batches, default=1)) > self.max_batch:
            raise ValueError(f"timing.batches holds {largest}, more than the export takes. Set `max_batch: {largest}`.")
        return self

    def for_run(self, name: str) -> "Target":
        """The target as it is built for this run."""
        own = {key: value for key, value in self.runs.get(name, Variant()) if value}
        return self.model_copy(update=own | {"runs": {}})

    @property
    def hardware(self) -> str:
        """`device`, with its default applied."""
        return self.device or RUNTIMES[self.runtime].devices[0]

    @property
    def needs(self) -> str:
        """`hardware`, in words."""
        return {"cpu": "a CPU", "cuda": "an NVIDIA GPU"}.get(self.hardware, f"the hardware '{self.hardware}'")

    @property
    def travels(self) -> bool:
        """Whether it may have to be measured on another machine."""
        return self.hardware != "cpu"

    @property
    def allowed_loss(self) -> float:
        return TOLERANCES[self.precision] if self.tolerance is None else self.tolerance
