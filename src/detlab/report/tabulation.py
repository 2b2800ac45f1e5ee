"""The report's tables of results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from detlab.report import cells
from detlab.report.audit import describe
from detlab.report.cells import PROTOCOL_NAMES
from detlab.report.comparisons import over_seeds
from detlab.report.findings import Findings, Scored
from detlab.report.layout import Block
from detlab.report.results import Audit, AuditRow, AuditTable, Comparison, Results, Row, Summary
from detlab.report.sheets import NOTHING, Cell, Sheet
from detlab.report.statistics import estimate
from detlab.score.thresholds import OperatingPoint, Threshold
from detlab.study.evaluate import Protocol

_AT_THRESHOLD = ("Precision", "Recall", "F1")


def folded(*sheets: Sheet, heading: str = "") -> Block:
    return Block(heading or sheets[0].title, sheets=[sheet for sheet in sheets if sheet.rows], folded=True)


def _caption(results: Results) -> str:
    return (
        f"Validation split of {results.data_name}, in percent, mean ± standard deviation over seeds. AP and AP50: "
        f"{PROTOCOL_NAMES[results.protocol]} protocol. Precision and recall: Ultralytics protocol."
    )


def _about(sheet: Sheet, runs: Sequence[Summary | None]) -> Sheet:
    """With the caveats of the runs in its rows, each once, and its best row marked."""
    about: dict[str, list[str]] = {}
    for run in filter(None, runs):
        for sentence in run.caveats.values():
            about.setdefault(sentence, []).append(run.name)
    scores = {place: run.AP.mean for place, run in enumerate(runs) if run and run.AP}
    best = max(scores, key=scores.__getitem__) if len(set(scores.values())) > 1 else None
    notes = [f"{'Each run' if len(names) == len(runs) else ', '.join(names)}: {text}" for text, names in about.items()]
    return replace(sheet, notes=notes, best=best)


def _figures(run: Summary) -> dict[str, Cell]:
    return {
        "AP50": cells.spread(run.AP50),
        "Precision": cells.spread(run.precision, ".1f"),
        "Recall": cells.spread(run.recall, ".1f"),
        "Params (M)": cells.size(run.parameters, run.parameters_deployed, 1e6),
        "GFLOPs": cells.size(run.gflops, run.gflops_deployed),
    }


def summary(findings: Findings, results: Results) -> Sheet:
    study, runs = findings.study, sorted(results.summaries, key=lambda run: -run.AP.mean if run.AP else 1)
    rows = [
        {
            "Run": replace(
                cells.name(
                    run.name, "a teacher; " * (run.name in study.teachers) + describe(study, study.all_runs[run.name])
                ),
                printed_note="teacher" * (run.name in study.teachers),
            ),
            "Seeds": cells.seeds(run),
            "AP": cells.accuracy(run, results.protocol),
            **_figures(run),
        }
        for run in runs
    ]
    return _about(Sheet.of("summary", "Every run", _caption(results), rows), runs)


def verdict(table: Comparison, row: Row) -> Cell:
    if row.against is None:
        return cells.badge("baseline")
    several = sum(other.against is None for other in table.rows) > 1 or row.against != table.rows[0].name
    against = next(other.label or other.name for other in table.rows if other.name == row.against)
    versus, change = [f"against {against}"] * several, row.difference
    note = "; ".join(filter(None, [*versus, cells.verdict_note(change)]))
    printed = "; ".join(versus + ["over images"] * bool(change and change.verdict and change.over == "images"))
    return replace(cells.badge((change and change.verdict) or "no verdict", note), printed_note=printed)


def comparison(table: Comparison, results: Results) -> Sheet:
    rows = [
        {
            "Run": Cell(row.label, row.name, "name", {"": row.name, "label": row.label}, printed_note="")
            if row.label
            else cells.name(row.name),
            "Seeds": cells.seeds(row),
            "AP": cells.accuracy(row, results.protocol),
            "ΔAP": cells.difference(row.difference),
            "Verdict": verdict(table, row),
            **_figures(row),
        }
        for row in table.rows
    ]
    caption = (
        f"{_caption(results)} ΔAP: paired by seed. The intervals cover seeds and images, and hold together at 95%."
    )
    return _about(Sheet.of(f"table-{table.name}", table.title, caption, rows), table.rows)


def _audit_row(row: AuditRow, table: AuditTable, protocol: Protocol) -> dict[str, Cell]:
    ours, paper = row.ours, row.paper
    claimed = cells.signed(row.paper_difference, 1) if row.paper_difference is not None else row.claim or NOTHING
    several = len({other.against for other in table.rows} - {None}) > 1
    note = cells.verdict_note(row.difference) if row.finding in ("no verdict", "cannot tell") else ""
    if row.against is None and row.finding:
        note = "the baseline"
    if ours and ours.missing:
        note = cells.seeds(ours).note
    columns = {
        "Row": replace(
            cells.name(paper.label, f"{row.name} = {row.settings}" if row.settings else "not in this study"),
            printed_note="",
        ),
        "Finding": replace(cells.badge(row.finding or "baseline", note), printed_note=""),
        "Paper's AP": cells.number(paper.AP, ".1f"),
        "Our AP": cells.accuracy(ours, protocol) if ours else cells.spread(None),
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
    rows = [_audit_row(row, table, whole.protocol) for row in table.rows]
    caption = f"{caption} {table.note or ''}".strip()
    sheet = Sheet.of(f"audit-{table.name}", f"{whole.paper}: {table.title}", caption, rows)
    return _about(sheet, [row.ours for row in table.rows])


def seeds(results: Results) -> Sheet:
    rows = [
        {"Run": cells.name(run.name), "Seed": cells.number(run.seed, "d")}
        | {
            f"{metric} ({PROTOCOL_NAMES[protocol]} protocol)": cells.number(run.val[protocol][metric])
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


def sizes(findings: Findings, results: Results) -> Sheet:
    titles = {"AP": "All", "APs": "Small", "APm": "Medium", "APl": "Large"}
    rows = [
        _run(results, name)
        | {f"{title} AP": cells.spread(over_seeds(findings, name, "coco", key)) for key, title in titles.items()}
        for name in _scored(results)
    ]
    caption = "COCO protocol, in percent. Small is under 32 × 32 pixels of the original image, and large over 96 × 96."
    return Sheet.of("sizes", "AP by COCO's sizes", caption, rows)


def classes(results: Results) -> Sheet:
    labels = list(results.runs[0].per_class) if results.runs else []
    rows = []
    for name in _scored(results):
        own = [run.per_class for run in results.runs if run.name == name]
        figures = (cells.spread(estimate([run[label] for run in own]), ".1f") for label in labels)
        rows.append([*_run(results, name).values(), *figures])
    caption = (
        f"{PROTOCOL_NAMES[results.protocol]} protocol, in percent. A dash marks a class with nothing to find, or one "
        "that the model lacks."
    )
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


def _threshold(threshold: Threshold | None) -> dict[str, Cell]:
    if threshold is None:
        return {"Confidence": cells.number(None, absent="never found")} | dict.fromkeys(
            _AT_THRESHOLD, cells.number(None)
        )
    note = "" if threshold.meets_goal else "goal not reached"
    return {"Confidence": Cell(cells.confidence(threshold.confidence), note, "number", {"": threshold.confidence})} | {
        title: cells.number(getattr(threshold, title.lower()), ".1f") for title in _AT_THRESHOLD
    }


def thresholds(point: OperatingPoint, model: Scored, subject: str) -> Sheet:
    """`subject` names the file or stored model that was measured."""
    counts = [each.objects for each in model.errors.classes]
    classes = [
        ("all classes", sum(counts), point.overall),
        *zip(point.per_class, counts, point.per_class.values(), strict=False),
    ]
    rows = [
        {"Class": cells.name(name), "Objects": cells.number(objects, ",d"), **_threshold(threshold)}
        for name, objects, threshold in classes
        if objects
    ]
    caption = (
        f"Measured on {subject}. Each threshold is chosen for {point.goal}, with COCO's matching at IoU 0.5. It is "
        "tuned on the validation split, so the figures at it are slightly optimistic."
    )
    return Sheet.of(f"thresholds-{model.result.name}", f"Confidence thresholds: {model.label}", caption, rows)


def export_thresholds(results: Results) -> Sheet:
    rows = [
        {"Run": cells.name(export.run), "Target": Cell(export.target), **_threshold(export.operating_point.overall)}
        for export in results.exports
        if export.operating_point
    ]
    caption = "One threshold for all classes, measured on each file. results.json also has one for each class."
    return Sheet.of("thresholds", "The threshold of every export", caption, rows)


def exports(results: Results) -> Sheet:
    shipped = results.ship and (results.ship.run, results.ship.target)
    rows = [
        {
            "Run": cells.name(
                export.run, f"seed {export.seed}" + "; the file to ship" * ((export.run, export.target) == shipped)
            ),
            "Target": cells.name(export.target, f"{export.runtime} {export.precision}, {export.device}"),
            "Check": cells.badge(export.status),
            "AP": cells.number(export.AP),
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
        f"Accuracy ({PROTOCOL_NAMES[results.protocol]} protocol) and time come from the same file, at batch 1. p50 and "
        "p95 time the network alone; end to end is the median from a decoded image to its boxes. AP lost is against "
        "the stored model."
    )
    causes = [f"{each.run} on {each.target}: {' '.join(each.problems)}" for each in results.exports if each.problems]
    return replace(Sheet.of("exports", "Exports", caption, rows), notes=causes)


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
