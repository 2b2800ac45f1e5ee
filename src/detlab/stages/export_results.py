"""Gives the verdict on each export on each target, from whatever has been built and measured."""

from detlab.deploy.benchmark.records import Record
from detlab.deploy.benchmark.result import ExportFacts, ExportResult
from detlab.score.thresholds import operating_point
from detlab.stages.export import Export, scores_key
from detlab.stages.target_exports import TargetExport, target_exports
from detlab.study.lab import Lab
from detlab.study.schema import Study


def results(lab: Lab, study: Study) -> list[ExportResult]:
    """One row for each exported run and target, however little has been built or measured."""
    columns = [_rows_of(target_exports(lab, study, name)) for name in study.targets]
    return [row for of_one_run in zip(*columns, strict=True) for row in of_one_run]


def _rows_of(entries: list[TargetExport]) -> list[ExportResult]:
    """A target's rows are read side by side, so those that were timed under another setup than the first are left out.

    `benchmark` measures in this order, so the first is the newest where it was interrupted.
    """
    records = [entry.measurement for entry in entries]
    setup = next((record.setup for record in records if record and record.facts.timings), None)
    rows = []
    for entry, record in zip(entries, records, strict=True):
        if record and record.facts.timings and setup and record.setup != setup:
            rows.append(row := result_of(entry, None))
            changed = ", ".join(name for name in setup if record.setup.get(name) != setup[name])
            row.notes.insert(0, f"Its timing is left out, since it differs from the other rows' in: {changed}.")
        else:
            rows.append(result_of(entry, record))
    return rows


def result_of(entry: TargetExport, measured: Record | None) -> ExportResult:
    lab, study, target, exported = entry.lab, entry.study, entry.target, entry.export.record
    facts, scores = ExportFacts(), None
    if exported:
        key = scores_key(lab, study)
        reference = exported.scores_under(key)
        scores = measured.scores_under(key) if measured and reference else None
        facts = exported.facts.plus(reference, measured.facts if measured else None, scores)
    device = measured.setup["hardware"] if measured else target.hardware
    names = {"run": entry.job.name, "seed": entry.job.seed, "target": entry.name, "device": device}
    row = ExportResult.judge(facts, target, scores is not None, **names)
    row.notes += entry.runtime.notes(target, facts)
    if exported:
        if shipped := entry.export.form.onnx:
            row.onnx = Export(lab, study, entry.job, shipped).file.relative_to(lab.root).as_posix()
        if entry.file.exists() and (measured or not entry.runtime.builds):
            row.file = entry.file.relative_to(lab.root).as_posix()
            folder = entry.file if entry.file.is_dir() else entry.file.parent
            row.size_mb = sum(part.stat().st_size for part in folder.glob("model.*")) / 1e6
    if scores:
        row.operating_point = operating_point(entry.folder, study.operating_point)
    elif row.timings:
        row.notes.append(
            "Its timing holds, but the validation set or the scoring has changed since its AP was measured. "
            f"To score it again, run `dvc pull && dvc repro` on a machine with the hardware '{device}'."
        )
    elif target.travels and not measured:
        row.notes.append(f"To measure it, run `dvc pull && dvc repro` on a machine with {target.needs}.")
    return row
