"""Makes the results, and writes every file of the report."""

from pathlib import Path
from statistics import fmean
from typing import Any

from detlab.files import replacing, write_json, write_text
from detlab.report import charts, page
from detlab.report.answer import answer
from detlab.report.audit import audit
from detlab.report.choice import decide
from detlab.report.comparisons import compare_tables, ranking, rival, stages_to_retrain, summarise, teacher_leads
from detlab.report.findings import Findings, Scored
from detlab.report.learning_charts import curve, detection_loss
from detlab.report.results import RESULTS, AuditTable, Choice, Comparison, Errors, Results, RunRow
from detlab.report.sections import sections
from detlab.report.sheets import Value, csv_text

PAGE = "index.html"


def _row(model: Scored) -> RunRow:
    result = model.result
    return RunRow(
        **{key: getattr(result, key) for key in ("name", "seed", "teacher", "protocol", "AP", "AP50", "APs")},
        per_class=result.per_class,
        val={protocol: scores.summary for protocol, scores in result.val.items()},
        test=result.test[result.protocol] if result.test else None,
        training=model.origin.key,
    )


def _focus(findings: Findings, ranked: list[str], choice: Choice | None) -> list[Scored]:
    """The chosen model, or else the best run's first; and its rival's model, at the same seed if it has one."""
    if not ranked:
        return []
    model = findings.models_of(choice.run if choice else ranked[0])[0]
    others = findings.models_of(rival(findings, model.result.name, ranked) or "")
    return [model, *sorted(others, key=lambda other: other.result.seed != model.result.seed)[:1]]


def results_of(findings: Findings) -> Results:
    study = findings.study
    summaries = [summarise(findings, name, findings.protocol) for name in study.all_runs]
    ranked, tables = ranking(findings, summaries), compare_tables(findings, summaries)
    decision, audited = decide(findings, ranked), audit(findings, study.paper) if study.paper else None
    compared: list[Comparison | AuditTable] = [*tables, *(audited.tables if audited else [])]
    errors = [
        Errors(run=model.result.name, seed=model.result.seed, **dict(model.errors))
        for model in _focus(findings, ranked, decision.choice)[:1]
    ]
    return Results(
        study=study.name,
        protocol=findings.protocol,
        data=findings.data.fingerprint if findings.data else None,
        data_name=findings.data_name,
        best=next(iter(ranked), None),
        runs=[_row(model) for model in findings.scored],
        missing=findings.missing,
        summaries=summaries,
        exports=findings.exports,
        tables=tables,
        audit=audited,
        teachers=teacher_leads(findings),
        errors=next(iter(errors), None),
        retrain=stages_to_retrain(
            findings, [(row.name, row.against) for table in compared for row in table.rows if row.against]
        ),
        **vars(decision),
    )


def _metrics(results: Results) -> dict[str, Any]:
    """For `dvc metrics`, which shows each path of keys as a column."""
    metrics: dict[str, Any] = {
        run.name: {results.protocol: {"AP": run.AP.mean, "AP50": run.AP50.mean}}
        for run in results.summaries
        if run.AP and run.AP50
    }
    for export in results.exports:
        if export.p50_ms is not None:
            metrics.setdefault(export.run, {}).setdefault("p50_ms", {})[export.target] = export.p50_ms
    return metrics


def _plots(findings: Findings, results: Results) -> dict[str, bytes]:
    """For `dvc plots`, which draws one line for each file. `curves.csv` is the best run's."""

    def losses(name: str | None) -> list[list[Value]]:
        epochs = curve(findings.models_of(name or ""), detection_loss)
        return [["run", "epoch", "loss"], *([name, epoch, fmean(seeds)] for epoch, seeds in epochs.items())]

    columns = ("run", "target", "p50_ms", "AP")
    timed = [[getattr(export, key) for key in columns] for export in results.exports]
    tables = {
        "curves.csv": losses(results.best),
        "latency.csv": [[*columns, "protocol"], *([*row, results.protocol] for row in timed if None not in row)],
        **{f"runs/{run.name}.csv": rows for run in results.summaries if len(rows := losses(run.name)) > 1},
    }
    return {name: csv_text(rows).encode() for name, rows in tables.items()}


def _write_folder(folder: Path, files: dict[str, bytes]) -> None:
    with replacing(folder) as draft:
        draft.mkdir()
        for name, content in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_bytes(content)


def write(findings: Findings, folder: Path) -> Results:
    results = results_of(findings)
    ranked = ranking(findings, results.summaries)
    with charts.styled():
        parts = sections(findings, results, ranked, _focus(findings, ranked, results.choice))
    html = page.render(results, answer(findings, results, ranked), parts)

    blocks = [block for part in parts for block in part.blocks]
    tables = {
        f"{each.name}.{suffix}": text.encode()
        for block in blocks
        for each in block.sheets
        for suffix, text in each.files.items()
    }
    figures = {
        f"{each.name}.{suffix}": data
        for block in blocks
        for each in block.figures
        for suffix, data in each.files.items()
    }
    for name, files in {"tables": tables, "figures": figures, "plots": _plots(findings, results)}.items():
        _write_folder(folder / name, files)
    write_json(folder / "metrics.json", _metrics(results))
    write_json(folder / RESULTS, results.model_dump(mode="json"))
    write_text(folder / PAGE, html)
    return results
