"""What the page opens with: the file to ship, why it is that one, and which changes helped."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from detlab.report import cells, closing
from detlab.report.cells import PROTOCOL_NAMES, counted
from detlab.report.comparisons import differences
from detlab.report.findings import Findings
from detlab.report.limits import gated_latency
from detlab.report.results import Results, Row, Ship, Summary

MOST_NAMED = 3
ABSENT = "not measured"


@dataclass(frozen=True)
class Fact:
    label: str
    value: str
    note: str


@dataclass(frozen=True)
class Answer:
    headline: str
    warnings: list[str]
    sentences: list[str] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    command: str = ""
    """Runs the shipped file at its threshold."""
    changes: dict[str, list[Row]] = field(default_factory=dict)
    """Each comparison once, under its verdict. A teacher is no change to a recipe, so it is left out."""


def _changes(findings: Findings, results: Results) -> dict[str, list[Row]]:
    def width(row: Row) -> float:
        return (row.difference.high or 0) - (row.difference.low or 0) if row.difference else 0

    headings = {"better": "Helped", "worse": "Hurt", "cannot tell": "Cannot tell", None: "No verdict"}
    # A pair that is in two tables has two intervals. The wider is shown.
    every = sorted((row for table in results.tables for row in table.rows if row.against), key=width)
    rows = {(row.name, row.against): row for row in every if row.name not in findings.study.teachers}
    groups: dict[str, list[Row]] = {heading: [] for heading in headings.values()}
    for row in sorted(rows.values(), key=lambda row: -abs(row.difference.mean) if row.difference else 1):
        groups[headings[row.difference.verdict if row.difference else None]].append(row)
    return {heading: group for heading, group in groups.items() if group}


def _against_runner_up(findings: Findings, name: str, others: list[str]) -> Iterator[str]:
    """The leader was picked from all of them, so its interval allows for a comparison with each."""
    leads = differences(findings, [(other, name) for other in others], findings.protocol)
    for second in others[:1]:
        lead = leads.get((second, name))
        if lead is None or lead.verdict is None or lead.low is None or lead.high is None:
            yield f"Whether {name} really beats {second}, the runner-up, has no verdict: {cells.verdict_note(lead)}."
            continue
        figures = f"{cells.signed(-lead.mean)} AP, interval {cells.signed(-lead.high)} to {cells.signed(-lead.low)}"
        if lead.verdict == "worse":
            yield f"{name} beats {second}, the runner-up ({figures})."
        else:
            yield f"{name} is not known to beat {second}, the runner-up ({figures})."


def _passed_over(findings: Findings, results: Results, shown: Summary, ranked: list[Summary]) -> Iterator[str]:
    """What a reader would ask about the runs that are not the answer."""
    study = findings.study
    for name, reason in list(results.ruled_out.items())[:MOST_NAMED]:
        yield f"{name} is ruled out ({reason})."
    if len(results.ruled_out) > MOST_NAMED:
        yield f"So are {len(results.ruled_out) - MOST_NAMED} more."
    higher = [run for run in ranked if run.AP and shown.AP and run.AP.mean > shown.AP.mean]
    higher = [run for run in higher if run.name not in results.ruled_out]
    for run in [run for run in higher if run.name not in study.teachers][:1]:
        if study.exports and run.name not in study.exports:
            reason = "is not under `exports`"
        elif run.missing:
            reason = f"lacks {counted(len(run.missing), 'seed')}"
        else:
            reason = "is not measured against every limit"
        scores = f"{cells.spread(run.AP).text} against {cells.spread(shown.AP).text}"
        yield f"{run.name} scores higher over its seeds ({scores}), but {reason}."
    for run in [run for run in higher if run.name in study.teachers][:1]:
        caveats = f" ({', '.join(run.caveats)})" if run.caveats else ""
        yield f"The teacher {run.name} scores {cells.spread(run.AP).text}{caveats}."


def _file_facts(findings: Findings, ship: Ship, protocol: str) -> list[Fact]:
    limits, size = findings.study.registry, f"{ship.input[0]} × {ship.input[1]}" if ship.input else ABSENT
    export = next(each for each in findings.exports if (each.run, each.target) == (ship.run, ship.target))
    latency = "median of the network"
    if (limit := limits.max_latency_ms.get(ship.target)) and (gated := gated_latency(export, limits)):
        latency += f"; {gated:.2f} ms {limits.latency_name}, within the limit of {limit:g}"
    elif ship.end_to_end_p50_ms:
        latency += f"; {ship.end_to_end_p50_ms:.2f} ms from image to boxes"
    threshold = Fact("Confidence threshold", ABSENT, "for this file")
    if ship.operating_point and ship.confidence is not None:
        note = f"precision {ship.precision:.1f}%, recall {ship.recall:.1f}%; chosen for {ship.operating_point.goal}"
        threshold = Fact(threshold.label, cells.confidence(ship.confidence), note)
    return [
        Fact("AP of this file", f"{ship.AP:.2f}", protocol + (f"; AP50 {ship.AP50:.2f}" if ship.AP50 else "")),
        Fact("Latency", ABSENT if ship.p50_ms is None else f"{ship.p50_ms:.2f} ms", f"{latency}; {ship.device}"),
        Fact("Input", size, f"pixels; {export.runtime} {export.precision}, {ship.size_mb or 0:.1f} MB"),
        threshold,
    ]


def _run_facts(results: Results, run: Summary, protocol: str) -> list[Fact]:
    latencies = [
        Fact(
            f"Latency on {export.target}",
            ABSENT if export.p50_ms is None else f"{export.p50_ms:.2f} ms",
            f"{export.runtime} {export.precision}, {export.device}" + "; failed its check" * (export.passed is False),
        )
        for export in results.exports
        if export.run == run.name
    ]
    size = f"{(run.parameters_deployed or 0) / 1e6:.2f} M"
    return [
        Fact(f"AP of {run.name}", cells.spread(run.AP).text, f"{protocol}, {counted(len(run.seeds), 'seed')}"),
        Fact("AP50", cells.spread(run.AP50).text, protocol),
        *latencies,
        Fact("Size as deployed", size, f"parameters, {run.gflops_deployed:.2f} GFLOPs"),
    ]


def _warnings(findings: Findings, results: Results) -> Iterator[str]:
    if results.missing:
        total = counted(len(results.missing) + len(results.runs), "model")
        yield f"This study is part done: {len(results.runs)} of {total}. Each table shows what it lacks."
    if findings.data and not findings.data.is_current:
        yield "The data or its settings have changed. This page is about the data as it was last curated."
    if failed := [f"{export.run} on {export.target}" for export in results.exports if export.passed is False]:
        yield f"Exports that failed their check: {', '.join(failed)}. The table of exports gives the causes."
    if (point := results.ship and results.ship.operating_point) and point.overall and not point.overall.meets_goal:
        yield f"No threshold gives {point.goal}. The one shown comes closest."
    if results.retrain:
        yield closing.retrain_sentence(results)
    if findings.study.evaluate.test and findings.data and "test" not in findings.data.dataset.splits:
        yield "evaluate.test names runs, but the data has no test split to score them on."


def answer(findings: Findings, results: Results, ranked: list[str]) -> Answer:
    warnings, study, ship = list(_warnings(findings, results)), findings.study, results.ship
    if not ranked:
        return Answer("No model has a score yet", warnings)
    runs, protocol = {run.name: run for run in results.summaries}, f"{PROTOCOL_NAMES[results.protocol]} protocol"
    shown = runs[results.choice.run if results.choice else ranked[0]]
    facts = _file_facts(findings, ship, protocol) if ship else _run_facts(results, shown, protocol)
    if not any(run.AP and run.AP.mean for run in results.summaries):
        sentence = f"Every AP is zero. {shown.name} is shown as the first listed."
        return Answer("No model finds anything", warnings, [sentence], facts, changes=_changes(findings, results))

    sentences = [results.nothing_to_ship] if results.nothing_to_ship else []
    if results.choice:
        candidates = [name for name in ranked if name in (study.exports or [*study.runs, *study.students])]
        below = candidates[candidates.index(shown.name) + 1 :] if shown.name in candidates else []
        sentences += _against_runner_up(findings, shown.name, [name for name in below if name not in results.ruled_out])
    sentences += _passed_over(findings, results, shown, [runs[name] for name in ranked])
    picked = "this run and its threshold" if ship else shown.name
    sentences.append(f"The validation split picked {picked}, so the figures below are slightly optimistic.")
    sentences += shown.caveats.values()
    if ship:
        headline = f"Ship {ship.run}" + (", the best so far" if results.missing else "")
    elif results.choice or not results.ruled_out:
        headline = f"Nothing to ship yet: {shown.name} leads"
    else:
        headline = "Nothing to ship"
    return Answer(
        headline, warnings, sentences, facts, closing.predict_command(ship) if ship else "", _changes(findings, results)
    )
