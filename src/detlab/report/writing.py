"""Makes the results, and writes every file of the report."""

from pathlib import Path
from statistics import fmean
from typing import Any

from detlab.files import replacing, write_json, write_text
from detlab.report import charts, page
from detlab.report.answer import answer
from detlab.report.audit import audit
from detlab.report.comparisons import compare_tables, ranking, rival, summarise
from detlab.report.findings import Findings, Scored
from detlab.report.learning_charts import curve, detection_loss
from detlab.report.results import RESULTS, Results, RunRow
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


def results_of(evidence: Findings) -> Results:
    study = evidence.study
    summaries = [summarise(evidence, name, evidence.protocol) for name in study.all_runs]
    return Results(
        study=study.name,
        protocol=evidence.protocol,
        data=evidence.data.fingerprint if evidence.data else None,
        best=next(iter(ranking(evidence, summaries)), None),
        runs=[_row(model) for model in evidence.scored],
        missing=evidence.missing,
        summaries=summaries,
        exports=evidence.exports,
        tables=compare_tables(evidence),
        audit=audit(evidence, study.paper) if study.paper else None,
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


def _plots(evidence: Findings, results: Results) -> dict[str, bytes]:
    """For `dvc plots`, which draws one line for each file. `curves.csv` is the best run's."""

    def losses(name: str | None) -> list[list[Value]]:
        epochs = curve(evidence.models_of(name or ""), detection_loss)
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


def write(evidence: Findings, folder: Path) -> Results:
    results = results_of(evidence)
    ranked = ranking(evidence, results.summaries)
    with charts.styled():
        parts = sections(evidence, results, ranked, rival(evidence, ranked))
    html = page.render(results, answer(evidence, results, ranked), parts)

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
    for name, files in {"tables": tables, "figures": figures, "plots": _plots(evidence, results)}.items():
        _write_folder(folder / name, files)
    write_json(folder / "metrics.json", _metrics(results))
    write_json(folder / RESULTS, results.model_dump(mode="json"))
    write_text(folder / PAGE, html)
    return results
