"""What `reports/results.json` holds. Scores are in percent. Light to import."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from detlab.deploy.benchmark.result import ExportResult
from detlab.errors import InputError
from detlab.report.statistics import Difference, Estimate
from detlab.score.error_analysis import ErrorType, LabelError, SizeBin
from detlab.score.result import Scores
from detlab.score.thresholds import OperatingPoint
from detlab.study.evaluate import Protocol
from detlab.study.tables import Published

RESULTS = "results.json"
Reason = Literal["not trained", "unfinished or failed", "out of date", "not scored"]
Finding = Literal[
    "holds", "smaller than claimed", "refuted", "cannot tell", "no verdict", "not comparable", "not run", "no claim"
]


class RunRow(BaseModel):
    """One scored model: a run at a seed."""

    name: str
    seed: int
    teacher: str | None
    protocol: Protocol
    AP: float | None
    AP50: float | None
    APs: float | None
    """On small objects, always under the COCO protocol."""
    per_class: dict[str, float | None]
    val: dict[Protocol, dict[str, float | None]]
    """Every protocol's summary."""
    test: Scores | None
    """On the test split, under `protocol`, for the runs that `evaluate.test` names."""
    training: str
    """The hash of the training's inputs: the stored model's `origin.key`."""


class Missing(BaseModel):
    name: str
    seed: int
    reason: Reason


class Summary(BaseModel):
    """A run over its seeds."""

    name: str
    seeds: list[int]
    """The seeds that these figures come from."""
    missing: list[Missing]
    AP: Estimate | None
    AP50: Estimate | None
    precision: Estimate | None
    """With `recall`, always under the `ultralytics` protocol: the others define neither."""
    recall: Estimate | None
    parameters: int | None
    parameters_deployed: int | None
    gflops: float | None
    gflops_deployed: float | None
    AP_margin: float | None = None
    """For a single model: half the width of its AP's 95% interval over images."""
    caveats: dict[str, str] = {}
    """What a reader must know beside these scores: each short mark, and its sentence."""


class Row(Summary):
    label: str | None = None
    """What the table calls the run, if not its name."""
    against: str | None
    """The run that `difference` is taken from; None for a baseline."""
    difference: Difference | None
    """In AP."""


class Comparison(BaseModel):
    name: str
    title: str
    rows: list[Row]


class TeacherLead(BaseModel):
    teacher: str
    student: str
    difference: Difference
    """The teacher's AP minus the mean of the student's models, with an interval over images."""


class Choice(BaseModel):
    """The one model that the page, the registry and the terminal all name."""

    run: str
    seed: int


class Ship(Choice):
    """The chosen model's exported file. Every figure is this file's own, on the validation split."""

    target: str
    file: str
    """From the lab's root."""
    AP: float
    p50_ms: float | None
    """The network alone, at batch 1."""
    confidence: float | None
    """One threshold for all classes. With `precision` and `recall`, None if the file has no `operating_point`."""
    precision: float | None
    recall: float | None
    AP50: float | None
    input: tuple[int, int] | None
    """Width and height."""
    runtime: str
    device: str
    end_to_end_p50_ms: float | None
    size_mb: float | None
    operating_point: OperatingPoint | None


class Errors(Choice):
    """Where one model loses its AP: the chosen model, or else the best."""

    AP50: float
    """With COCO's matching, whatever the study's protocol."""
    lost: dict[ErrorType, float]
    """The points of AP50 that fixing each type alone would gain."""
    sizes: list[SizeBin]
    label_errors: list[LabelError]


class AuditRow(BaseModel):
    name: str
    paper: Published
    against: str | None
    paper_difference: float | None
    claim: Literal["better", "worse"] | None
    settings: str | None
    """The switches that our run has; None if the study lacks it."""
    ours: Summary | None
    latency_ms: float | None
    """The network alone, in TensorRT FP16 on a T4, as papers time it."""
    difference: Difference | None
    obstacles: list[str]
    """Why our figures cannot be compared with the paper's."""
    finding: Finding | None
    """None for a baseline that was run."""


class AuditTable(BaseModel):
    name: str
    title: str
    note: str | None
    rows: list[AuditRow]


class Audit(BaseModel):
    paper: str
    protocol: Protocol
    notes: list[str]
    tables: list[AuditTable]


class Results(BaseModel):
    format: Literal[1] = 1
    study: str
    protocol: Protocol
    data: str | None
    """The dataset's fingerprint; None before curation."""
    best: str | None
    """The run or student with the highest mean validation AP, among those that lack no seed if there are any."""
    runs: list[RunRow]
    missing: list[Missing]
    summaries: list[Summary]
    exports: list[ExportResult]
    tables: list[Comparison]
    audit: Audit | None
    data_name: str = ""
    choice: Choice | None = None
    """None while no candidate is scored, and where every one is known to break a limit."""
    ship: Ship | None = None
    """None unless the choice has a verified file and is known to meet every limit."""
    nothing_to_ship: str | None = None
    """Why `ship` is None."""
    ruled_out: dict[str, str] = {}
    """The candidates that are known to break a limit, each with the reason."""
    teachers: list[TeacherLead] = []
    errors: Errors | None = None
    retrain: list[str] = []
    """The DVC stages to run again, so that every comparison is between models of one version of the training code."""

    @classmethod
    def read(cls, reports: Path) -> Self:
        try:
            return cls.model_validate_json((reports / RESULTS).read_bytes())
        except (OSError, ValidationError) as error:
            raise InputError(f"{reports} holds no results that this detlab reads. Run `dvc repro`. {error}") from None
