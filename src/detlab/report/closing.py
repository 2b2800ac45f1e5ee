"""The few lines that end `dvc repro`, `detlab run` and `detlab report`: what to ship, and each table's verdicts."""

import shlex

from detlab.report import cells
from detlab.report.results import Comparison, Results, Row, Ship
from detlab.report.sheets import one_line
from detlab.study.evaluate import EvaluateSettings

MOST_NAMED = 3


def closing_lines(results: Results) -> list[str]:
    """Plain text, from results.json alone."""
    if ship := results.ship:
        size = f" at {ship.input[0]}×{ship.input[1]}" if ship.input else ""
        latency = "" if ship.p50_ms is None else f", {ship.p50_ms:.2f} ms for the network on {ship.device}"
        lines = [f"Ship {ship.file}", f"  {ship.run}, seed {ship.seed}: AP {ship.AP:.2f}{size}{latency}."]
        lines += [f"  {sentence}" for sentence in [threshold_sentence(ship)] if sentence]
    else:
        lines = [f"Nothing to ship. {results.nothing_to_ship or ''}".strip()]
        lines += [f"  {run}: {reason}" for run, reason in list(results.ruled_out.items())[:MOST_NAMED]]
    lines += [f"Table {table.name}: {verdicts}." for table in results.tables if (verdicts := _verdicts(table))]
    if results.retrain:
        lines.append(retrain_sentence(results))
    return [one_line(line) for line in lines]


def threshold_sentence(ship: Ship) -> str:
    if not (ship.operating_point and (overall := ship.operating_point.overall)):
        return ""
    goal = ship.operating_point.goal
    return (
        f"Confidence {cells.confidence(overall.confidence)} gives precision {overall.precision:.1f}% and recall "
        f"{overall.recall:.1f}%" + (f" (for {goal})." if overall.meets_goal else f". No threshold gives {goal}.")
    )


def predict_command(ship: Ship) -> str:
    """The command that gives the boxes which the shipped threshold was measured on."""
    words, point = ["detlab", "predict", ship.file, "IMAGES"], ship.operating_point
    if point and point.overall:
        words += ["--confidence", cells.confidence(point.overall.confidence)]
        defaults = EvaluateSettings().model_dump()
        for key in ("iou", "max_detections", "slice", "slice_overlap"):
            # With slices, prediction's own limit is for each tile.
            if getattr(point, key) != defaults[key] or (point.slice and key == "max_detections"):
                words += [f"--{key.replace('_', '-')}", str(getattr(point, key))]
    if ship.runtime == "torch" and ship.input:
        # A stored model would otherwise trim the letterbox's padding.
        words += ["--size", *map(str, ship.input)]
    return shlex.join(words)


def retrain_sentence(results: Results) -> str:
    return (
        "Some rows were trained with another version of the code than their baseline, and have no verdict. To train "
        f"only the older models again, run `dvc repro --force --single-item {' '.join(results.retrain)}` and then "
        "`dvc repro`."
    )


def _verdicts(table: Comparison) -> str:
    groups: dict[str, list[Row]] = {"better": [], "worse": [], "cannot tell": [], "no verdict": []}
    for row in table.rows:
        if row.against:
            groups[(row.difference and row.difference.verdict) or "no verdict"].append(row)

    def named(row: Row) -> str:
        facts = [f"{cells.signed(row.difference.mean)} AP"] if row.difference else []
        return f"{row.name} ({', '.join(filter(None, [*facts, cells.verdict_note(row.difference)]))})"

    return "; ".join(
        f"{verdict}: {', '.join(map(named, rows)) if len(rows) <= MOST_NAMED else cells.counted(len(rows), 'row')}"
        for verdict, rows in groups.items()
        if rows
    )
