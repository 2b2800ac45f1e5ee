"""Builds, scores and times a target's exports where its hardware is, and leaves them as they are anywhere else."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detlab.deploy.benchmark.records import MEASUREMENT, Record, editing, misplaced, move_into_place
from detlab.deploy.benchmark.sensors import driver_version
from detlab.deploy.runtimes import find_device, get_runtime, obstacle
from detlab.errors import InputError
from detlab.files import is_intact, remove, sealing, write_json
from detlab.score.thresholds import MATCHES
from detlab.stages import export
from detlab.stages.export_results import result_of
from detlab.stages.target_exports import TargetExport, target_exports
from detlab.study import devices, machine
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.study.targets import Target

if TYPE_CHECKING:
    from detlab.deploy.benchmark.measure import Bench

_SETTINGS = "target.json"


def inputs(lab: Lab, study: Study, name: str) -> dict[str, Any]:
    # The tolerance judges a measurement and has no part in making it.
    return study.targets[name].model_dump(mode="json", exclude={"tolerance"})


def upgrade(lab: Lab, study: Study) -> None:
    from detlab.stages.export_upgrade import upgrade_records

    upgrade_records(lab, study)


def pending(lab: Lab, study: Study, name: str) -> bool:
    """Whether the stage would do anything on this machine."""
    target, entries = study.targets[name], target_exports(lab, study, name)
    if misplaced(MEASUREMENT, _wanted(entries), _stored(lab, name)):
        return True
    device = find_device(target) if entries else None
    return device is not None and not obstacle(target) and any(_work(entries, device))


def run(lab: Lab, study: Study, name: str) -> None:
    target, entries = study.targets[name], target_exports(lab, study, name)
    write_json(lab.benchmarks / name / _SETTINGS, inputs(lab, study, name))
    _tidy(lab, name, entries, keep=target.travels)
    if not entries:
        return
    cause, device = obstacle(target), find_device(target)
    if not cause and not _images(lab, study).is_dir():
        cause = "the validation images are not on this machine"
    if cause or device is None:
        if not all(map(_loaded, entries)):
            print(f"{name} is not measured: {cause}.", file=sys.stderr)
        elif not all(map(_is_scored, entries)):
            print(f"{name} keeps its timings, but is not scored again: {cause}.", file=sys.stderr)
        return
    to_measure, to_score = _work(entries, device)
    for entry in (*to_measure, *to_score):
        bench = _bench(entry, device)
        if entry in to_measure or not _score(entry, bench):
            _measure(entry, bench)
        row = result_of(entry, entry.measurement)
        figures = f"AP {row.AP:.2f}, {row.p50_ms:.2f} ms, " if row.AP is not None and row.p50_ms else ""
        print(f"{entry.job.label} on {name}: {figures}{row.status}.", *row.problems, file=sys.stderr)


def _orphans(lab: Lab) -> Path:
    """Where `check` also puts the folder of a target that has left the study."""
    return lab.state / "orphans" / lab.benchmarks.relative_to(lab.root)


def _wanted(entries: list[TargetExport]) -> dict[Path, str]:
    return {entry.folder: key for entry in entries if (key := entry.key)}


def _stored(lab: Lab, name: str) -> list[Path]:
    return [*(lab.benchmarks / name).glob("*"), *_orphans(lab).glob("*/*")]


def _tidy(lab: Lab, name: str, entries: list[TargetExport], keep: bool) -> None:
    """Follow renames, and take out what the study no longer asks for. With `keep`, that is only moved aside."""
    folder = lab.benchmarks / name
    move_into_place(MEASUREMENT, _wanted(entries), _stored(lab, name))
    for path in set(folder.iterdir()) - {folder / _SETTINGS}:
        if not is_intact(path):
            remove(path)
        elif path not in {entry.folder for entry in entries}:
            if keep:
                remove(aside := _orphans(lab) / name / path.name)
                aside.parent.mkdir(parents=True, exist_ok=True)
                path.rename(aside)
            remove(path)


def _images(lab: Lab, study: Study) -> Path:
    packed = lab.exports / export.VALIDATION / "images"
    return packed if packed.is_dir() else lab.images(study.data)


def _setup(lab: Lab, target: Target, device: str) -> dict[str, Any]:
    """What a timing made now would depend on, apart from the file and the target's settings."""
    return {
        "hardware": devices.describe(device),
        "driver": driver_version(device),
        "versions": get_runtime(target.runtime).versions(device),
        "threads": target.timing.threads or machine.threads(),
        "images": export.validation_digests(lab)[0],
    }


def _loaded(entry: TargetExport) -> Record | None:
    """A file that was not built or did not load is tried again, since the cause may have been the machine's."""
    record = entry.measurement
    return record if record and record.facts.built_precision and entry.file.exists() else None


def _is_scored(entry: TargetExport) -> bool:
    return (record := entry.measurement) is not None and record.scores_key == export.scores_key(entry.lab, entry.study)


def _work(entries: list[TargetExport], device: str) -> tuple[list[TargetExport], list[TargetExport]]:
    """Those to measure from the start on this device, and those that only need scoring."""
    records, first = list(map(_loaded, entries)), entries[0]
    if not any(records):
        return entries, []
    here, theirs = _setup(first.lab, first.target, device), records[0].setup if records[0] else {}
    # A target for any CPU or any GPU keeps a whole table from other hardware, which this machine could not make again.
    is_foreign = theirs.get("hardware") != here["hardware"] and all(one and one.setup == theirs for one in records)
    to_measure, to_score = [], []
    for entry, record in zip(entries, records, strict=True):
        if record is None or (not is_foreign and (record.setup != here or record.repeat)):
            to_measure.append(entry)
        elif not record.facts.timings:
            to_measure += [] if is_foreign or _is_scored(entry) else [entry]
        elif not (is_foreign and entry.runtime.builds):
            to_score += [] if _is_scored(entry) and _has_thresholds(entry, record) else [entry]
    return to_measure, to_score


def _has_thresholds(entry: TargetExport, record: Record) -> bool:
    """0.1.0 stored none. A file that gives NaN can have none."""
    return (entry.folder / MATCHES).is_file() or bool(record.scores and record.scores.problems)


def _bench(entry: TargetExport, device: str) -> "Bench":
    from detlab.data.record import Dataset
    from detlab.deploy.benchmark.measure import Bench
    from detlab.deploy.export.packing import RECORD

    lab, study, exported = entry.lab, entry.study, entry.export.record
    if not (exported and exported.scores_under(export.scores_key(lab, study)) and is_intact(entry.export.folder)):
        raise InputError(f"The export of {entry.job.label} is missing or out of date. Run `dvc repro`.")
    dataset = Dataset.load(lab.exports / export.VALIDATION / RECORD)
    return Bench(entry.target, device, dataset, _images(lab, study), study.evaluate)


def _measure(entry: TargetExport, bench: "Bench") -> None:
    from detlab.deploy.export.packing import calibration_split

    setup, key = _setup(entry.lab, entry.target, bench.device), export.scores_key(entry.lab, entry.study)
    print(f"Measuring {entry.job.label} for {entry.name} on {setup['hardware']}", file=sys.stderr)
    split = bench.dataset.splits.get(calibration_split(entry.target.calibration_images))
    calibration = [bench.images / file for file in split.files] if split else []
    with sealing(entry.folder) as draft:
        facts, scores = bench.measure(entry.export.file, entry.export.form.frame, calibration, draft)
        Record(key=entry.key, facts=facts, scores_key=key, scores=scores, setup=setup).write(draft / MEASUREMENT)


def _score(entry: TargetExport, bench: "Bench") -> bool:
    """Replace a measurement's scores, and keep its timing. False if the file no longer loads."""
    print(f"Scoring {entry.job.label} for {entry.name} again", file=sys.stderr)
    record, key = entry.measurement, export.scores_key(entry.lab, entry.study)
    with editing(entry.folder) as draft:
        remove(draft / MATCHES)
        scores = bench.score(entry.file, entry.export.form.frame, draft)
        if record and scores:
            record.model_copy(update={"scores_key": key, "scores": scores}).write(draft / MEASUREMENT)
    return scores is not None
