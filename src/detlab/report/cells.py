"""How each kind of figure is written in a table."""

from dataclasses import replace

import numpy as np

from detlab.report.results import Summary
from detlab.report.sheets import NOTHING, Cell
from detlab.report.statistics import MOST_MORE_SEEDS, Difference, Estimate

PROTOCOL_NAMES = {"coco": "COCO", "visdrone": "VisDrone", "ultralytics": "Ultralytics"}
TONES = {
    **dict.fromkeys(["better", "holds", "passed"], "good"),
    **dict.fromkeys(["worse", "refuted", "failed"], "bad"),
    **dict.fromkeys(["smaller than claimed", "not comparable"], "warn"),
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def signed(value: float, digits: int = 2) -> str:
    return f"{value:+.{digits}f}".replace("-", "−")


def name(text: str, note: str = "") -> Cell:
    return Cell(text, note, "name", {"": text, "note": note} if note else {"": text})


def confidence(value: float) -> str:
    """With every digit, since a rounded threshold keeps other boxes."""
    return np.format_float_positional(value, min_digits=2)


def number(value: float | None, form: str = "z.2f", absent: str = NOTHING) -> Cell:
    return Cell(absent if value is None else format(value, form), style="number", values={"": value})


def spread(value: Estimate | None, form: str = ".2f") -> Cell:
    if value is None:
        return Cell(NOTHING, style="number", values={"": None, "sd": None})
    text = format(value.mean, form) + ("" if value.sd is None else f" ± {value.sd:{form}}")
    return Cell(text, style="number", values={"": value.mean, "sd": value.sd})


def accuracy(run: Summary, protocol: str) -> Cell:
    """A run's AP, with a mark for each caveat. A single model's has its interval over images."""
    cell, marks = spread(run.AP), list(run.caveats)
    margin = [] if run.AP_margin is None else [f"± {run.AP_margin:.2f} over images"]
    values = cell.values | {"margin over images": run.AP_margin, "protocol": protocol, "caveats": "; ".join(marks)}
    return replace(cell, note="; ".join(margin + marks), values=values, printed_note="; ".join(marks))


def size(trained: float | None, deployed: float | None, unit: float = 1, form: str = ".2f") -> Cell:
    if trained is None or deployed is None:
        return Cell(NOTHING, style="number", values={"": None, "folded": None})
    text, folded = format(trained / unit, form), format(deployed / unit, form)
    note = f"{folded} folded" if deployed < 0.97 * trained else ""
    return Cell(text, note, "number", {"": trained / unit, "folded": deployed / unit})


def seeds(run: Summary) -> Cell:
    done, total = len(run.seeds), len(run.seeds) + len(run.missing)
    reasons: dict[str, list[str]] = {}
    for gap in run.missing:
        reasons.setdefault(gap.reason, []).append(str(gap.seed))
    note = "; ".join(f"seed{'s' * (len(gone) > 1)} {', '.join(gone)} {why}" for why, gone in reasons.items())
    return Cell(
        f"{done} of {total}" if note else str(done), note, "gap" if note else "", {"": done, "missing": note}, None, ""
    )


def interval(change: Difference) -> str:
    return "" if change.low is None or change.high is None else f"{signed(change.low)} to {signed(change.high)}"


def difference(change: Difference | None) -> Cell:
    if change is None:
        return Cell(NOTHING, style="number", values={"": None, "low": None, "high": None})
    values = {"": change.mean, "low": change.low, "high": change.high, "over": change.over}
    return Cell(signed(change.mean), interval(change), "number", dict(values), change)


def badge(text: str, note: str = "") -> Cell:
    return Cell(text, note, f"badge {TONES.get(text, 'plain')}", {"": text, "note": note})


def verdict_note(change: Difference | None) -> str:
    """Why there is no verdict, what it is limited to, or what would settle it."""
    if change is None:
        return "no scored seed in common"
    if change.verdict is None:
        return change.obstacle or "one seed"
    notes = ["over images, for these models only"] * (change.over == "images")
    if change.needs_images:
        notes.append("only more validation images can settle it")
    elif change.more_seeds == MOST_MORE_SEEDS:
        notes.append(f"too small for {MOST_MORE_SEEDS} more seeds to settle")
    elif change.more_seeds:
        notes.append(f"about {counted(change.more_seeds, 'more seed')} would settle it")
    return "; ".join(notes)
