"""How each kind of figure is written in a table."""

from detlab.report.results import Summary
from detlab.report.sheets import NOTHING, Cell
from detlab.report.statistics import Difference, Estimate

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


def number(value: float | None, form: str = "z.2f", absent: str = NOTHING) -> Cell:
    return Cell(absent if value is None else format(value, form), style="number", values={"": value})


def spread(value: Estimate | None, form: str = ".2f") -> Cell:
    if value is None:
        return Cell(NOTHING, style="number", values={"": None, "sd": None})
    text = format(value.mean, form) + ("" if value.sd is None else f" ± {value.sd:{form}}")
    return Cell(text, style="number", values={"": value.mean, "sd": value.sd})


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
    return Cell(f"{done} of {total}" if note else str(done), note, "gap" if note else "", {"": done, "missing": note})


def interval(change: Difference) -> str:
    return "" if change.low is None or change.high is None else f"{signed(change.low)} to {signed(change.high)}"


def difference(change: Difference | None) -> Cell:
    if change is None:
        return Cell(NOTHING, style="number", values={"": None, "low": None, "high": None})
    values = {"": change.mean, "low": change.low, "high": change.high}
    return Cell(signed(change.mean), interval(change), "number", dict(values), change)


def badge(text: str, note: str = "") -> Cell:
    return Cell(text, note, f"badge {TONES.get(text, 'plain')}", {"": text, "note": note})


def why_no_verdict(change: Difference | None, seeds_missing: bool) -> str:
    return "seeds are missing" if seeds_missing else "one seed" if change else "no seed in common"
