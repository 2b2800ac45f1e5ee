"""The report's tables of results."""

from typing import get_args

from detlab.report import cells
from detlab.report.audit import describe
from detlab.report.cells import PROTOCOL_NAMES
from detlab.report.comparisons import over_seeds
from detlab.report.findings import Findings, Scored
from detlab.report.results import Audit, AuditRow, AuditTable, Comparison, Results, Row, Summary
from detlab.report.sheets import NOTHING, Cell, Sheet
from detlab.report.statistics import estimate
from detlab.study.evaluate import Protocol


def _caption(protocol: Protocol) -> str:
    return (
        f"Validation split, in percent, mean ± standard deviation over seeds. AP and AP50: {PROTOCOL_NAMES[protocol]} "
        "protocol. Precision and recall: Ultralytics protocol."
    )


def _figures(run: Summary) -> dict[str, Cell]:
    return {
        "AP50": cells.spread(run.AP50),
        "Precision": cells.spread(run.precision, ".1f"),
        "Recall": cells.spread(run.recall, ".1f"),
        "Params (M)": cells.size(run.parameters, run.parameters_deployed, 1e6),
        "GFLOPs": cells.size(run.gflops, run.gflops_deployed),
    }


def summary(evidence: Findings, results: Results) -> Sheet:
    study = evidence.study
    rows = [
        {
            "Run": cells.name(
                run.name, "a teacher; " * (run.name in study.teachers) + describe(study, study.all_runs[run.name])
            ),
            "Seeds": cells.seeds(run),
            f"AP ({PROTOCOL_NAMES[results.protocol]})": cells.spread(run.AP),
            **_figures(run),
        }
        for run in sorted(results.summaries, key=lambda run: -run.AP.mean if run.AP else 1)
    ]
    return Sheet.of("summary", "Every run", _caption(results.protocol), rows)


def verdict(table: Comparison, row: Row) -> Cell:
    if row.against is None:
        return cells.badge("baseline")
    versus = (
        f"against {row.against}"
        if sum(other.against is None for other in table.rows) > 1 or row.against != table.rows[0].name
        else ""
    )
    if row.difference and row.difference.verdict:
        return cells.badge(row.difference.verdict, versus)
    gaps = any(other.missing for other in table.rows if other.name in (row.name, row.against))
    return cells.badge("no verdict", "; ".join(filter(None, [versus, cells.why_no_verdict(row.difference, gaps)])))


def comparison(table: Comparison, protocol: Protocol) -> Sheet:
    rows = [
        {
            "Run": cells.name(row.name),
            "Seeds": cells.seeds(row),
            f"AP ({PROTOCOL_NAMES[protocol]})": cells.spread(row.AP),
            "ΔAP": cells.difference(row.difference),
            "Verdict": verdict(table, row),
            **_figures(row),
        }
        for row in table.rows
    ]
    caption = f"{_caption(protocol)} ΔAP: paired by seed, with its 95% interval."
    return Sheet.of(f"table-{table.name}", table.title, caption, rows)


def _audit_row(row: AuditRow, table: AuditTable) -> dict[str, Cell]:
    ours, paper = row.ours, row.paper
    claimed = cells.signed(row.paper_difference, 1) if row.paper_difference is not None else row.claim or NOTHING
    several = len({other.against for other in table.rows} - {None}) > 1
    gaps = any(
        other.ours is None or other.ours.missing for other in table.rows if other.name in (row.name, row.against)
    )
    note = cells.why_no_verdict(row.difference, gaps) if row.finding == "no verdict" else ""
    if row.against is None and row.finding:
        note = "the baseline"
    if ours and ours.missing:
        note = cells.seeds(ours).note
    columns = {
        "Row": cells.name(paper.label, f"{row.name} = {row.settings}" if row.settings else "not in this study"),
        "Finding": cells.badge(row.finding or "baseline", note),
        "Paper's AP": cells.number(paper.AP, ".1f"),
        "Our AP": cells.spread(ours.AP if ours else None),
        "Paper's ΔAP": Cell(
            claimed,
            f"against {row.against}" if several and row.against else "",
            "number",
            {"": row.paper_difference, "claim": row.claim, "against": row.against},
        ),
        "Our ΔAP": cells.difference(row.difference),
    }
    optional = {
        "AP50": ("AP50", cells.spread(ours.AP50 if ours else None)),
        "parameters": ("Params (M)", cells.number(ours.parameters / 1e6 if ours and ours.parameters else None)),
        "gflops": ("GFLOPs", cells.number(ours.gflops if ours else None, ".1f")),
        "latency_ms": ("T4 (ms)", cells.number(row.latency_ms, absent="not measured")),
    }
    for key, (title, cell) in optional.items():
        if any(getattr(other.paper, key) is not None for other in table.rows):
            published = getattr(paper, key)
            note = "" if published is None else f"paper: {published}"
            values = {f"(ours) {part}": value for part, value in cell.values.items()} | {"(the paper's)": published}
            columns[title] = Cell(cell.text, note, cell.style, values)
    return columns


def audit(whole: Audit, table: AuditTable) -> Sheet:
    caption = (
        f"Figures are ours unless marked: validation split, {PROTOCOL_NAMES[whole.protocol]} protocol, in percent."
    )
    caption += " Sizes are in training form."
    if obstacles := list(dict.fromkeys(reason for row in table.rows for reason in row.obstacles)):
        caption += f" Not comparable: {'; '.join(obstacles)}."
    rows = [_audit_row(row, table) for row in table.rows]
    return Sheet.of(
        f"audit-{table.name}", f"{whole.paper}: {table.title}", f"{caption} {table.note or ''}".strip(), rows
    )


def seeds(results: Results) -> Sheet:
    rows = [
        {"Run": cells.name(run.name), "Seed": cells.number(run.seed, "d")}
        | {
            f"{metric} ({PROTOCOL_NAMES[protocol]})": cells.number(run.val[protocol][metric])
            for protocol in get_args(Protocol)
            for metric in ("AP", "AP50")
        }
        for run in results.runs
    ]
    return Sheet.of("seeds", "Every seed under every protocol", "Validation split, in percent.", rows)


def _scored(results: Results) -> list[str]:
    return [run.name for run in results.summaries if run.seeds]


def _run(results: Results, name: str) -> dict[str, Cell]:
    return {"Run": cells.name(name), "Seeds": cells.seeds(next(run for run in results.summaries if run.name == name))}


def sizes(evidence: Findings, results: Results) -> Sheet:
    titles = {"AP": "All", "APs": "Small", "APm": "Medium", "APl": "Large"}
    rows = [
        _run(results, name)
        | {f"{title} AP": cells.spread(over_seeds(evidence, name, "coco", key)) for key, title in titles.items()}
        for name in _scored(results)
    ]
    caption = "COCO protocol, in percent. Small is under 32 × 32 pixels of the original image, and large over 96 × 96."
    return Sheet.of("sizes", "AP by object size", caption, rows)


def classes(results: Results) -> Sheet:
    labels = list(results.runs[0].per_class) if results.runs else []
    rows = []
    for name in _scored(results):
        own = [run.per_class for run in results.runs if run.name == name]
        figures = (cells.spread(estimate([run[label] for run in own]), ".1f") for label in labels)
        rows.append([*_run(results, name).values(), *figures])
    caption = f"{PROTOCOL_NAMES[results.protocol]} protocol, in percent. A dash marks a class with nothing to find."
    return Sheet("classes", "AP by class", caption, ["Run", "Seeds", *labels], rows)


def test_split(results: Results) -> Sheet:
    rows = []
    for name in dict.fromkeys(run.name for run in results.runs if run.test):
        own = [run.test.summary for run in results.runs if run.name == name and run.test]
        figures = {f"Test {key}": cells.spread(estimate([run[key] for run in own])) for key in ("AP", "AP50", "AP75")}
        rows.append(_run(results, name) | figures)
    caption = (
        f"Test split, {PROTOCOL_NAMES[results.protocol]} protocol, in percent. Nothing was chosen by these figures."
    )
    return Sheet.of("test", "On the test split", caption, rows)


def thresholds(model: Scored, class_names: list[str]) -> Sheet:
    rows = [
        {
            "Class": cells.name(name),
            "Objects": cells.number(each.objects, ",d"),
            "Confidence": cells.number(each.best.confidence if each.best else None, ".3f", "never found"),
            "Precision": cells.number(each.best.precision if each.best else None, ".1f"),
            "Recall": cells.number(each.best.recall if each.best else None, ".1f"),
            "F1": cells.number(each.best.f1 if each.best else None, ".1f"),
        }
        for name, each in zip(class_names, model.diagnosis.classes, strict=True)
        if each.objects
    ]
    caption = (
        "The confidence with the highest F1, with COCO's matching at IoU 0.5. It is tuned on the validation split, so "
        "the figures at it are slightly optimistic."
    )
    return Sheet.of(f"thresholds-{model.result.name}", f"Best threshold for each class: {model.label}", caption, rows)


def exports(results: Results) -> Sheet:
    rows = [
        {
            "Run": cells.name(export.run, f"seed {export.seed}"),
            "Target": cells.name(export.target, f"{export.runtime} {export.precision}, {export.device}"),
            "Check": cells.badge(export.status, " ".join(export.problems)),
            f"AP ({PROTOCOL_NAMES[results.protocol]})": cells.number(export.AP),
            "AP lost": cells.number(export.AP_loss),
            "p50 (ms)": cells.number(export.p50_ms, absent="not measured"),
            "p95 (ms)": cells.number(export.p95_ms),
            "End to end (ms)": cells.number(export.end_to_end_p50_ms),
            "File (MB)": cells.number(export.size_mb, ".1f"),
            "Memory (MB)": cells.number(export.peak_memory_mb, ".0f"),
        }
        for export in results.exports
    ]
    caption = (
        "Accuracy and time come from the same file, at batch 1. p50 and p95 time the network alone; end to end is the "
        "median from a decoded image to its boxes. AP lost is against the stored model."
    )
    return Sheet.of("exports", "Exports", caption, rows)


def export_notes(results: Results) -> list[str]:
    """Each note once, after the exports that it is about."""
    about: dict[str, dict[str, list[str]]] = {}
    for export in results.exports:
        for note in export.notes:
            about.setdefault(note, {}).setdefault(export.target, []).append(export.run)
    return [
        f"On {target} ({', '.join(runs)}): {note}"
        for note, targets in about.items()
        for target, runs in targets.items()
    ]
