"""What the page opens with: the best model, its latency, and which changes helped."""

from collections.abc import Iterator
from dataclasses import dataclass

from detlab.report import cells
from detlab.report.cells import PROTOCOL_NAMES, counted
from detlab.report.comparisons import difference
from detlab.report.findings import Findings
from detlab.report.results import Results, Row, Summary


@dataclass(frozen=True)
class Fact:
    label: str
    value: str
    note: str


@dataclass(frozen=True)
class Answer:
    headline: str
    sentences: list[str]
    facts: list[Fact]
    changes: dict[str, list[Row]]
    """Each comparison once, under what came of it."""
    warnings: list[str]


def _changes(results: Results) -> dict[str, list[Row]]:
    headings = {"better": "Helped", "worse": "Hurt", "cannot tell": "Cannot tell", None: "No verdict"}
    rows = {(row.name, row.against): row for table in results.tables for row in table.rows if row.against}
    groups: dict[str, list[Row]] = {heading: [] for heading in headings.values()}
    for row in sorted(rows.values(), key=lambda row: -abs(row.difference.mean) if row.difference else 1):
        groups[headings[row.difference.verdict if row.difference else None]].append(row)
    return {heading: group for heading, group in groups.items() if group}


def _lead(evidence: Findings, best: str, second: str) -> str:
    lead = difference(evidence, best, second, evidence.protocol)
    if lead is None or lead.verdict is None:
        gaps = bool(evidence.missing_of(best) or evidence.missing_of(second))
        return f"Whether it really beats {second}, the runner-up, has no verdict: {cells.why_no_verdict(lead, gaps)}."
    figures = f"{cells.signed(lead.mean)} AP, 95% interval {cells.interval(lead)}"
    if lead.verdict == "better":
        return f"It beats {second}, the runner-up, by more than the seeds vary ({figures})."
    return f"With {counted(lead.pairs, 'seed')} it cannot be told apart from {second}, the runner-up ({figures})."


def _passed_over(evidence: Findings, ranked: list[Summary]) -> Iterator[str]:
    """What a reader would ask about the runs that are not the answer."""
    study, (best, *rest) = evidence.study, ranked
    higher = [run for run in rest if run.AP and best.AP and run.AP.mean > best.AP.mean]
    if run := next((run for run in higher if run.name in study.teachers), None):
        yield f"The teacher {run.name} scores higher, at {cells.spread(run.AP).text}, but teachers are not candidates."
    if run := next((run for run in higher if run.name not in study.teachers), None):
        lacks = counted(len(run.missing), "seed")
        yield f"{run.name} scores higher, at {cells.spread(run.AP).text}, but lacks {lacks}."
    if (run := next((run for run in ranked if run.name in study.exports), None)) and run is not best:
        yield f"The best exported run is {run.name}, at {cells.spread(run.AP).text}."


def _latencies(results: Results) -> list[Fact]:
    facts = [
        Fact(
            f"Latency on {export.target}",
            "not measured" if export.p50_ms is None else f"{export.p50_ms:.2f} ms",
            f"{export.runtime} {export.precision}, {export.device}" + "; failed its check" * (export.passed is False),
        )
        for export in results.exports
        if export.run == results.best
    ]
    return facts or [Fact("Latency", "not measured", "This run is not in the study's exports")]


def _warnings(evidence: Findings, results: Results) -> list[str]:
    warnings = []
    if results.missing:
        total = counted(len(results.missing) + len(results.runs), "model")
        warnings.append(f"This study is part done: {len(results.runs)} of {total}. Each table shows what it lacks.")
    if evidence.data and not evidence.data.is_current:
        warnings.append("The data or its settings have changed. This page is about the data as it was last curated.")
    if failed := [f"{export.run} on {export.target}" for export in results.exports if export.passed is False]:
        warnings.append(f"Exports that failed their check: {', '.join(failed)}.")
    if evidence.study.evaluate.test and evidence.data and "test" not in evidence.data.dataset.splits:
        warnings.append("evaluate.test names runs, but the data has no test split to score them on.")
    return warnings


def answer(evidence: Findings, results: Results, ranked: list[str]) -> Answer:
    warnings = _warnings(evidence, results)
    if not ranked:
        return Answer("No model has a score yet", [], [], {}, warnings)
    runs, teachers = {run.name: run for run in results.summaries}, evidence.study.teachers
    best, protocol = runs[ranked[0]], f"{PROTOCOL_NAMES[results.protocol]} protocol"
    sentences = [_lead(evidence, best.name, second) for second in ranked[1:2] if second not in teachers]
    sentences += _passed_over(evidence, [runs[name] for name in ranked])
    sentences.append("The validation split picked this run, so its score there is slightly optimistic.")
    facts = [
        Fact("AP", cells.spread(best.AP).text, f"{protocol}, {counted(len(best.seeds), 'seed')}"),
        Fact("AP50", cells.spread(best.AP50).text, protocol),
        *_latencies(results),
        Fact(
            "Size as deployed",
            f"{(best.parameters_deployed or 0) / 1e6:.2f} M",
            f"parameters, {best.gflops_deployed:.2f} GFLOPs",
        ),
    ]
    headline = f"{best.name} is the best model{' so far' * bool(results.missing)}"
    if not any(run.AP and run.AP.mean for run in results.summaries):
        headline, sentences = (
            "No model finds anything",
            [f"Every AP is zero. {best.name} is shown as the first listed."],
        )
    return Answer(headline, sentences, facts, _changes(results), warnings)
