"""AP against a setting, for a table whose runs differ in a number."""

import json
from collections.abc import Iterator
from typing import Any

from detlab.report import charts
from detlab.report.cells import PROTOCOL_NAMES
from detlab.report.findings import Findings
from detlab.report.results import Comparison, Row

MOST_LINES = 8
MOST_CHARTS = 2


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def against_numbers(findings: Findings, table: Comparison, styles: charts.Styles) -> list[charts.Figure]:
    """One chart for each number that the table's rows vary, with a line for each combination of the other settings."""
    rows = [row for row in table.rows if row.AP]
    settings = {row.name: dict(_flat(findings.study.all_runs[row.name].model_dump(mode="json"))) for row in rows}
    figures: list[charts.Figure] = []
    for key in dict.fromkeys(key for own in settings.values() for key in own):
        placed = [row for row in rows if type(settings[row.name].get(key)) in (int, float)]
        if len({settings[row.name][key] for row in placed}) < 2:
            continue
        others = [
            other
            for other in dict.fromkeys(other for row in placed for other in settings[row.name])
            if other != key and len({json.dumps(settings[row.name].get(other)) for row in placed}) > 1
        ]
        lines: dict[str, list[tuple[float, Row]]] = {}
        for row in sorted(placed, key=lambda row: settings[row.name][key]):
            label = ", ".join(f"{other.rpartition('.')[2]} {settings[row.name].get(other)}" for other in others)
            lines.setdefault(label, []).append((settings[row.name][key], row))
        # A table that changes one setting at a time has rows that belong on no line of this setting.
        lines = {label: points for label, points in lines.items() if len({x for x, _ in points}) > 1}
        if 0 < len(lines) <= MOST_LINES and len(figures) < MOST_CHARTS:
            drawn = {row.name for points in lines.values() for _, row in points}
            levels = [row for row in rows[:1] if row.name not in drawn and not row.against]
            figures.append(_chart(findings, table, key, lines, levels, styles, len(figures)))
    return figures


def _chart(
    findings: Findings,
    table: Comparison,
    key: str,
    lines: dict[str, list[tuple[float, Row]]],
    levels: list[Row],
    styles: charts.Styles,
    place: int,
) -> charts.Figure:
    axes, marks = charts.new(key, f"AP ({PROTOCOL_NAMES[findings.protocol]} protocol)", 3.2), {}
    for number, (label, points) in enumerate(lines.items()):
        style: dict[str, Any] = {
            "marker": charts.MARKERS[number],
            "linestyle": charts.DASHES[number % len(charts.DASHES)],
        }
        scores = [(x, row.AP.mean, row.AP.sd or 0, row.name) for x, row in points if row.AP]
        (line,) = axes.plot(
            [x for x, *_ in scores], [mean for _, mean, *_ in scores], color=charts.MUTED, lw=1, **style
        )
        marks[label if len(lines) > 1 else "mean over seeds"] = line
        for x, mean, sd, name in scores:
            axes.errorbar(x, mean, sd, color=styles[name]["color"], marker=style["marker"], lw=1.2, capsize=2)
    for row in levels:
        marks[row.name] = axes.axhline(row.AP.mean if row.AP else 0, lw=1.2, **styles[row.name])
    values = sorted({x for points in lines.values() for x, _ in points})
    if values[0] > 0 and values[-1] >= 10 * values[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(values[:: 1 + len(values) // 9])
    axes.xaxis.set_major_formatter("{x:g}")
    charts.widen(axes)
    charts.legend(axes, list(marks.values()), list(marks))
    caption = "Mean and standard deviation over seeds."
    return charts.finish(axes, f"grid-{table.name}-{place}", f"{table.title}: AP against {key}", caption)
