"""Judges each export on each target, from whatever has been built and measured."""

from detlab.deploy.benchmark.records import Measurement
from detlab.deploy.benchmark.result import ExportResult
from detlab.stages.target_exports import TargetExport, needed_hardware
from detlab.study.lab import Lab
from detlab.study.schema import Study


def results(lab: Lab, study: Study) -> list[ExportResult]:
    """One row for each exported run and target, however little has been built or measured."""
    return [result_of(TargetExport(lab, study, name, job)) for job in study.exported_jobs for name in study.targets]


def result_of(entry: TargetExport) -> ExportResult:
    target, exported, measured = entry.target, entry.exported, entry.measurement
    row = ExportResult(
        run=entry.job.name,
        seed=entry.job.seed,
        target=entry.name,
        runtime=target.runtime,
        precision=target.precision,
        device=target.hardware,
        tolerance=target.allowed_loss,
    )
    if exported:
        row.input, row.reference_AP = exported.frame, exported.reference_AP
        row.problems, row.notes = [*exported.problems], [*exported.notes]
        if shipped := entry.form.onnx:
            row.onnx = entry.path_of(shipped).relative_to(entry.lab.root).as_posix()
        if target.runtime == "tensorrt" and exported.not_in_tensorrt:
            row.notes.append(f"TensorRT 10.0's parser does not read {', '.join(exported.not_in_tensorrt)}.")
        if entry.file.exists() and (measured or target.runtime != "tensorrt"):
            row.file = entry.file.relative_to(entry.lab.root).as_posix()
            folder = entry.file if entry.file.is_dir() else entry.file.parent
            row.size_mb = sum(part.stat().st_size for part in folder.glob("model.*")) / 1e6
    if measured:
        _fill(row, measured)
    elif target.travels:
        row.notes.append(f"To measure it, run `dvc pull && dvc repro` on a machine with {needed_hardware(target)}.")
    if measured or row.problems:
        row.passed, row.status = (False, "failed") if row.problems else (True, "passed")
    return row


def _fill(row: ExportResult, measured: Measurement) -> None:
    proof = measured.proof
    row.device, row.built_precision, row.AP, row.AP50 = measured.hardware, proof.built_precision, proof.AP, proof.AP50
    row.problems += proof.problems
    row.notes += measured.notes
    if row.AP is not None and row.reference_AP is not None and row.tolerance is not None:
        row.AP_loss = row.reference_AP - row.AP
        if row.AP_loss > row.tolerance:
            row.problems.append(f"It loses {row.AP_loss:.2f} AP, more than the tolerance of {row.tolerance:g}.")
        elif row.reference_AP <= row.tolerance:
            row.notes.append("The model's own AP is within the tolerance of zero, so its AP says little of the export.")
    elif proof.runs:
        row.problems.append("The validation set holds no objects, so its accuracy cannot be checked.")
    if timed := measured.timed:
        single = timed.timings[0]
        row.p50_ms, row.p95_ms, row.p99_ms = single.network.p50_ms, single.network.p95_ms, single.network.p99_ms
        row.images_per_second, row.end_to_end_p50_ms = single.network.images_per_second, single.end_to_end.p50_ms
        row.timings, row.peak_memory_mb, row.conditions = timed.timings, timed.peak_memory_mb, timed.conditions
        if timed.conditions.throttling:
            row.notes.append(f"It was throttled while being timed, by: {', '.join(timed.conditions.throttling)}.")
