"""Everything of a finished study that belongs in MLflow, read from the lab's files."""

from collections import Counter
from pathlib import Path

from detlab.deploy.benchmark.result import ExportResult
from detlab.errors import InputError
from detlab.files import file_digest, read_json
from detlab.models.model_card import FIRST_BATCH, HISTORY, WEIGHTS, ModelCard, Origin
from detlab.report.results import RESULTS, Results
from detlab.score.result import SCORES, RunResult
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.tracking.runs.run_record import RunRecord

REPORT_FILES = ("index.html", RESULTS, "tables", "figures")


def origin_of(lab: Lab, job: Job) -> Origin:
    if origin := ModelCard.read(lab.model(job)).origin:
        return origin
    raise InputError(f"{lab.model(job)} does not say what made it. Run `dvc repro --force {job.stage}`.")


def exports_of(results: Results, job: Job) -> list[ExportResult]:
    return [row for row in results.exports if (row.run, row.seed) == (job.name, job.seed)]


def training_records(lab: Lab, study: Study, results: Results) -> dict[str, RunRecord]:
    """Each job's record, by its label. Jobs that are one training under several names share one record."""
    keys = {job.label: origin_of(lab, job).key for job in study.scored_jobs}
    counts = Counter(keys.values())
    trainings: dict[tuple[str, str | None], list[Job]] = {}
    for job in study.scored_jobs:
        weights = file_digest(lab.model(job) / WEIGHTS) if counts[keys[job.label]] > 1 else None
        trainings.setdefault((keys[job.label], weights), []).append(job)
    records: dict[str, RunRecord] = {}
    for jobs in trainings.values():
        records |= dict.fromkeys((job.label for job in jobs), _training_record(lab, study, results, jobs))
    return records


def _training_record(lab: Lab, study: Study, results: Results, jobs: list[Job]) -> RunRecord:
    job = jobs[0]
    scored = next((one for one in jobs if one.name in study.evaluate.test), job)
    exports = next(filter(None, (exports_of(results, one) for one in jobs)), [])
    folder, scores = lab.model(job), RunResult.read(lab.scores / scored.label)
    record = RunRecord.of_training(study.name, job, origin_of(lab, job))
    metrics = {
        **scores.val[scores.protocol].summary,
        **{f"class/{name}": value for name, value in scores.per_class.items()},
        **{f"{protocol}/{key}": value for protocol, own in scores.val.items() for key, value in own.summary.items()},
        **{
            f"test/{key}": value for key, value in (scores.test[scores.protocol].summary if scores.test else {}).items()
        },
        **scores.model_dump(include={"parameters", "parameters_deployed", "gflops", "gflops_deployed"}),
        **{
            f"target/{row.target}/{key}": getattr(row, key)
            for row in exports
            for key in ("AP", "p50_ms", "p95_ms", "end_to_end_p50_ms", "size_mb")
        },
    }
    artifacts = {
        "model": folder,
        FIRST_BATCH: folder / FIRST_BATCH,
        SCORES: lab.scores / scored.label / SCORES,
        **export_files(lab, exports),
    }
    names = [one.name for one in jobs]
    record.tags |= {
        "detlab.names": ", ".join(names),
        "detlab.protocol": scores.protocol,
        "detlab.tables": ", ".join(name for name, table in study.tables.items() if set(names) & set(table.members)),
    }
    record.weights = folder / WEIGHTS
    record.history = read_json(folder / HISTORY) if (folder / HISTORY).exists() else []
    record.metrics = {key: value for key, value in metrics.items() if value is not None}
    record.artifacts = {name: path for name, path in artifacts.items() if path.exists()}
    record.made_from = [scores.key, [row.model_dump(mode="json") for row in exports]]
    return record


def export_files(lab: Lab, exports: list[ExportResult]) -> dict[str, Path]:
    """Each built file, by the path that it has in MLflow."""
    files: dict[str, Path] = {}
    for row in exports:
        for path in (lab.root / file for file in (row.onnx, row.file) if file):
            # OpenVINO keeps its weights in a second file.
            parts = [path] if path.is_dir() else path.parent.glob(f"{path.stem}.*")
            files |= {f"exports/{row.target}/{part.name}": part for part in parts}
    return files


def report_record(lab: Lab, study: Study) -> RunRecord:
    """The study's one run that is not a training: it holds the latest report."""
    return RunRecord(
        experiment=study.name,
        name="report",
        identity="report",
        tags={"mlflow.source.name": "detlab"},
        artifacts={name: lab.reports / name for name in REPORT_FILES},
        made_from=[
            [file_digest(lab.reports / name) for name in ("index.html", RESULTS)],
            study.registry.model_dump(mode="json"),
        ],
    )
