"""What is known of an export on a target. Light to import."""

from typing import Literal

from pydantic import BaseModel


class Latency(BaseModel):
    """Of one batch."""

    p50_ms: float
    p95_ms: float
    p99_ms: float
    images_per_second: float


class BatchTiming(BaseModel):
    batch: int
    network: Latency
    """The network alone, with its input already on the device."""
    end_to_end: Latency
    """From decoded images to boxes in their pixels: resizing, transfers, the network and NMS."""


class Conditions(BaseModel):
    """The state of the machine during a timing."""

    hardware: str
    versions: dict[str, str]
    threads: int
    timer: Literal["cuda events", "wall clock"]
    runs: int
    pause_ms: float
    driver: str | None = None
    clock_mhz: tuple[float, float] | None = None
    """The lowest and highest processor clock seen."""
    memory_clock_mhz: tuple[float, float] | None = None
    throttling: list[str] | None = None
    """Every cause of throttling seen; null where the hardware does not say."""


class Timed(BaseModel):
    timings: list[BatchTiming]
    """Batch 1 first."""
    peak_memory_mb: float
    """What loading and running the model added, the runtime included: GPU memory on a GPU, else resident memory."""
    conditions: Conditions


class Proof(BaseModel):
    """What a built file showed on its hardware."""

    layers: dict[str, int] = {}
    """How many of the layers with weights were built in each precision."""
    built_precision: str | None = None
    runs: bool = False
    """Whether it gave numbers for every validation image."""
    AP: float | None = None
    AP50: float | None = None
    problems: list[str] = []


class ExportResult(BaseModel):
    """One exported run on one target. Figures are null where they were not measured; latencies are at batch 1."""

    run: str
    seed: int
    target: str
    runtime: str
    precision: str
    device: str
    """The hardware that it was measured on; until then, what the target asks for."""
    input: tuple[int, int] | None = None
    """Width and height."""
    file: str | None = None
    """What was scored and timed, from the lab's root. Null until it is built."""
    onnx: str | None = None
    """The ONNX file that `file` is or was built from; null for the runtime `torch`."""
    size_mb: float | None = None
    status: Literal["passed", "failed", "not measured"] = "not measured"
    passed: bool | None = None
    problems: list[str] = []
    """Why it failed."""
    notes: list[str] = []
    built_precision: str | None = None
    AP: float | None = None
    AP50: float | None = None
    reference_AP: float | None = None
    """The stored model's, on the same images at the same input size."""
    AP_loss: float | None = None
    tolerance: float | None = None
    p50_ms: float | None = None
    """The network alone, as are `p95_ms`, `p99_ms` and `images_per_second`."""
    p95_ms: float | None = None
    p99_ms: float | None = None
    images_per_second: float | None = None
    end_to_end_p50_ms: float | None = None
    peak_memory_mb: float | None = None
    timings: list[BatchTiming] = []
    conditions: Conditions | None = None
