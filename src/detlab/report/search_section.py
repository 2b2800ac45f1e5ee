"""The page's account of each `detlab search`: every trial's accuracy against its latency."""

from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from detlab.report import cells, charts, tabulation
from detlab.report.layout import Block
from detlab.report.search_record import SearchRecord, TrialRow
from detlab.report.sheets import Cell, Sheet

_SHAPES = {"complete": "o", "stopped early": "v", "failed": "x"}


def _chart(search: SearchRecord, protocol: str) -> charts.Figure:
    axes = charts.new(f"Latency, {search.latency_name} (ms)", f"AP ({cells.PROTOCOL_NAMES[protocol]} protocol)")
    models = dict.fromkeys(trial.model for trial in search.trials)
    colours = {model: charts.line_style(place)["color"] for place, model in enumerate(models)}
    shapes = {trial.status: _SHAPES[trial.status] for trial in search.trials}
    for trial in search.trials:
        shape, size = ("*", 14) if trial.number == search.winner else (shapes[trial.status], 6)
        axes.plot(trial.latency_ms, trial.AP or 0, shape, color=colours[trial.model], markersize=size, alpha=0.85)
    limit = axes.axvline(search.limit_ms, color=charts.MUTED, ls="--", lw=1)
    axes.margins(y=0.12)
    axes.set_xlim(left=0)
    charts.widen(axes)
    marks = [Line2D([], [], marker=shape, ls="", color=charts.INK, mfc="none") for shape in (*shapes.values(), "*")]
    handles = [*(Patch(color=colour) for colour in colours.values()), *marks, limit]
    charts.legend(axes, handles, [*colours, *shapes, "winner", "limit"])
    caption = "One seed each. A trial that was stopped early has its AP at that epoch, so it is lower for that too."
    return charts.finish(axes, search.table, f"Every trial on {search.hardware}", caption)


def _row(trial: TrialRow) -> dict[str, Cell]:
    recipe = ", ".join(f"{key}: {value}" for key, value in trial.run["train"].items() if key != "image_size")
    return {
        "Trial": cells.name(str(trial.number), trial.name or ""),
        "Model": Cell(trial.model, recipe, "prose"),
        "Input": Cell(f"{trial.input[0]}×{trial.input[1]}", trial.precision),
        "Epochs": cells.number(trial.epochs, "d"),
        "AP": cells.number(trial.AP),
        "Latency (ms)": cells.number(trial.latency_ms),
        "Status": Cell(trial.status, " ".join(trial.problems), "prose"),
    }


def blocks(searches: list[SearchRecord], protocol: str) -> list[Block]:
    found = []
    for search in searches:
        winner = next(trial for trial in search.trials if trial.number == search.winner)
        lead = (
            f"Of {cells.counted(len(search.trials), 'trial')} within {search.limit_ms:g} ms on {search.target}, "
            f"{winner.name} won."
        )
        note = (
            "The validation split chose it, so its validation AP is a little too high. The test split was not used. "
            f"The table {search.table} trains it and its nearest rivals in full, at every seed."
        )
        caption = "The leaders were timed again after training, and the others before it."
        sheet = Sheet.of(f"trials-{search.table}", "Every trial", caption, list(map(_row, search.trials)))
        found += [Block(lead=lead, notes=[note], figures=[_chart(search, protocol)]), tabulation.folded(sheet)]
    return found
