"""What is known of an export on a target. Light to import."""

from typing import Any, Literal, Self

from pydantic import BaseModel

from detlab.score.thresholds import OperatingPoint
from detlab.study.targets import TOLERANCES, Target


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


class ExportFacts(BaseModel):
    """Facts about one file. Exporting, verifying, scoring and timing each give some, and `plus` joins them.

    >>> ExportFacts(notes=["a"], AP=41.0).plus(ExportFacts(notes=["b"])).notes
    ['a', 'b']
    """

    input: tuple[int, int] | None = None
    """Width and height."""
    problems: list[str] = []
    """Why it failed."""
    notes: list[str] = []
    not_in_tensorrt: list[str] = []
    """Its operators that TensorRT's parser does not read."""
    layers: dict[str, int] = {}
    """How many of the layers with weights were built in each precision."""
    built_precision: str | None = None
    """Null until the file has been loaded on its hardware."""
    AP: float | None = None
    AP50: float | None = None
    reference_AP: float | None = None
    """The stored model's, on the same images at the same input size."""
    timings: list[BatchTiming] = []
    """Batch 1 first."""
    peak_memory_mb: float | None = None
    """What loading and running the model added, the runtime included: GPU memory on a GPU, else resident memory."""
    conditions: Conditions | None = None

    def plus(self, *others: "ExportFacts | None") -> "ExportFacts":
        """Lists are joined. Any other fact comes from the last that has it."""
        joined: dict[str, Any] = {}
        for facts in filter(None, (self, *others)):
            for name, value in facts:
                if value != ExportFacts.model_fields[name].default:
                    joined[name] = [*joined.get(name, []), *value] if isinstance(value, list) else value
        return ExportFacts(**joined)


class ExportResult(ExportFacts):
    """One exported run on one target. Figures are null where they were not measured; latencies are at batch 1."""

    run: str
    seed: int
    target: str
    runtime: str
    precision: str
    device: str
    """The hardware that it was measured on; until then, what the target asks for."""
    file: str | None = None
    """What was scored and timed, from the lab's root. Null until it is built."""
    onnx: str | None = None
    """The ONNX file that `file` is or was built from; null for the runtime `torch`."""
    size_mb: float | None = None
    status: Literal["passed", "failed", "not measured"] = "not measured"
    """It is "not measured" until the file is scored on today's validation set, even if its latency is known."""
    passed: bool | None = None
    AP_loss: float | None = None
    tolerance: float | None = None
    p50_ms: float | None = None
    """The network alone, as are `p95_ms`, `p99_ms` and `images_per_second`."""
    p95_ms: float | None = None
    p99_ms: float | None = None
    images_per_second: float | None = None
    end_to_end_p50_ms: float | None = None
    end_to_end_p95_ms: float | None = None
    operating_point: OperatingPoint | None = None

    @classmethod
    def judge(cls, facts: ExportFacts, wanted: Target, scored: bool, **names: Any) -> Self:
        """The verdict on a file. `names` are `run`, `seed`, `target` and `device`.

        `scored` says whether the file has run over the validation set on its hardware.
        """
        asked = {"runtime": wanted.runtime, "precision": wanted.precision, "tolerance": wanted.allowed_loss}
        row = cls(**dict(facts.plus()), **asked, **names)
        if row.timings:
            network, whole = row.timings[0].network, row.timings[0].end_to_end
            row.p50_ms, row.p95_ms, row.p99_ms = network.p50_ms, network.p95_ms, network.p99_ms
            row.images_per_second = network.images_per_second
            row.end_to_end_p50_ms, row.end_to_end_p95_ms = whole.p50_ms, whole.p95_ms
        if row.conditions and row.conditions.throttling:
            row.notes.append(f"It was throttled while being timed, by: {', '.join(row.conditions.throttling)}.")
        if scored:
            row._check_accuracy(wanted)
        if scored or row.problems:
            row.passed, row.status = (False, "failed") if row.problems else (True, "passed")
        return row

    def _check_accuracy(self, wanted: Target) -> None:
        if self.reference_AP is None:
            self.problems.append("The validation set holds no object of its classes, so its AP cannot be checked.")
            return
        if self.AP is not None:
            self.AP_loss = self.reference_AP - self.AP
            if self.AP_loss > wanted.allowed_loss:
                limit = wanted.allowed_loss
                self.problems.append(f"It loses {self.AP_loss:.2f} AP, more than the tolerance of {limit:g}.")
        # At or below this, a file could lose half of the model's AP and stay within the tolerance.
        if self.reference_AP <= (least := 2 * min(wanted.allowed_loss, TOLERANCES[wanted.precision])):
            self.problems.append(
                f"The model's own AP is {self.reference_AP:.2f}, too low to show that the export works. "
                f"Train it to more than {least:g} AP."
            )
