"""Sets each published figure beside ours, and says whether each claimed difference holds."""

import json
from collections.abc import Iterator
from typing import Any, Literal

from detlab.report.comparisons import differences, summarise
from detlab.report.findings import Findings
from detlab.report.results import Audit, AuditRow, AuditTable, Finding
from detlab.report.statistics import Difference
from detlab.study.devices import same_hardware
from detlab.study.schema import Run, Student, Study
from detlab.study.tables import Paper, PublishedTable

CURATED_AWAY = 0.01


def describe(study: Study, run: Run) -> str:
    """A run's model, and every setting in which it departs from the defaults and the study's recipe."""
    recipe = study.train.model_dump()
    settings: dict[str, Any] = run.changed | ({"weights": run.weights} if run.weights else {})
    settings |= {f"train.{key}": value for key, value in run.train.model_dump().items() if value != recipe[key]}
    if isinstance(run, Student):
        settings |= {"teacher": run.teacher} | run.distill.model_dump(exclude_unset=True)
    texts = (f"{key}: {value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items())
    return ", ".join([run.model, *texts])


def _other_data(findings: Findings, paper: Paper) -> bool:
    if findings.data is None or findings.is_generated:
        return True
    dataset = findings.data.dataset
    train, val = len(dataset.splits["train"]), len(dataset.splits["val"])
    same = (dataset.format, len(dataset.classes), val) == (paper.format, paper.classes, paper.val_images)
    return not (same and (1 - CURATED_AWAY) * paper.train_images <= train <= paper.train_images)


def _obstacles(findings: Findings, paper: Paper, name: str) -> Iterator[str]:
    study = findings.study
    if _other_data(findings, paper):
        yield f"the data is not all of {paper.dataset}"
    if study.evaluate.slice:
        yield "detection on slices"
    run = study.all_runs[name]
    for whose, part in [
        ("", run),
        *([("a teacher with ", study.teachers[run.teacher])] if isinstance(run, Student) else []),
    ]:
        if part.weights or part.is_checkpoint:
            yield f"{whose}weights that were not trained from scratch"
        if part.train.epochs < paper.epochs and (not whose or part.train.epochs != run.train.epochs):
            yield f"{whose}{part.train.epochs} of the paper's {paper.epochs} epochs"
    if run.train.image_size != paper.image_size:
        yield f"{run.train.image_size} pixels for the paper's {paper.image_size}"
    if run.train.crop:
        yield "training on crops"


def judge(claim: Literal["better", "worse"] | None, claimed: float | None, ours: Difference | None) -> Finding:
    if claim is None:
        return "no claim"
    if ours is None or ours.verdict is None or ours.low is None or ours.high is None:
        return "no verdict"
    if ours.verdict not in (claim, "cannot tell"):
        return "refuted"
    if claimed is not None and (ours.high < claimed if claim == "better" else ours.low > claimed):
        return "smaller than claimed"
    return "holds" if ours.verdict == claim else "cannot tell"


def _latency(findings: Findings, name: str) -> float | None:
    for export in findings.exports:
        built = (export.run, export.runtime, export.precision) == (name, "tensorrt", "fp16")
        if built and export.passed and same_hardware(export.device, "T4"):
            return export.p50_ms
    return None


def _against(table: PublishedTable, name: str) -> str | None:
    return other if (other := table.rows[name].against or table.baseline) != name else None


def _row(findings: Findings, paper: Paper, table: PublishedTable, name: str, ours: Difference | None) -> AuditRow:
    published, study, against = table.rows[name], findings.study, _against(table, name)
    base = table.rows[against].AP if against else None
    claimed = None if base is None or published.AP is None else round(published.AP - base, 6)
    claim = published.claim or (None if not claimed else "better" if claimed > 0 else "worse")

    done = [run for run in (name, against) if run and findings.models_of(run)]
    obstacles = [reason for run in done if name in done for reason in _obstacles(findings, paper, run)]
    if ours and ours.verdict and ours.over == "images":
        # A paper's claim is about a recipe, and a teacher is one model of it.
        ours = ours.without_verdict("one seed")
    finding: Finding | None = judge(claim, claimed, ours) if against else None
    if name not in done:
        finding = "not run"
    elif obstacles:
        finding, ours = "not comparable", ours and ours.without_verdict("not comparable")
    return AuditRow(
        name=name,
        paper=published,
        against=against,
        paper_difference=claimed,
        claim=claim,
        settings=describe(study, study.all_runs[name]) if name in study.all_runs else None,
        ours=summarise(findings, name, paper.protocol) if name in done else None,
        latency_ms=_latency(findings, name),
        difference=ours,
        obstacles=list(dict.fromkeys(obstacles)),
        finding=finding,
    )


def audit(findings: Findings, paper: Paper) -> Audit:
    tables = []
    for name, table in paper.tables.items():
        pairs = [(row, against) for row in table.rows if (against := _against(table, row))]
        ours = {row: change for (row, _), change in differences(findings, pairs, paper.protocol).items()}
        rows = [_row(findings, paper, table, row, ours.get(row)) for row in table.rows]
        tables.append(AuditTable(name=name, title=table.title, note=table.note, rows=rows))
    return Audit(paper=paper.title, protocol=paper.protocol, notes=paper.notes, tables=tables)
