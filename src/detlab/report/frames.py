"""A study's results as pandas tables, for a notebook."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd

from detlab.report.results import Results, Summary
from detlab.report.statistics import Difference
from detlab.study.lab import Lab

_MEASURES = ("AP", "AP50", "precision", "recall")
_SIZES = ("parameters", "parameters_deployed", "gflops", "gflops_deployed")
_THRESHOLD = ("confidence", "precision", "recall", "f1", "meets_goal")
_NESTED = ("timings", "conditions", "operating_point")


@dataclass(frozen=True, repr=False)
class Tables:
    """Each is a DataFrame with one plain value in each cell. Scores are in percent."""

    ship: pd.DataFrame
    """The file to ship: one row, or none."""
    runs: pd.DataFrame
    """Each scored model: a run at a seed."""
    summaries: pd.DataFrame
    """Each run over its seeds."""
    comparisons: pd.DataFrame
    """Each row of each table, with its difference, interval and verdict."""
    teachers: pd.DataFrame
    """Each teacher's lead over each of its students."""
    classes: pd.DataFrame
    """Each model's AP on each class."""
    exports: pd.DataFrame
    """Each exported run on each target."""
    thresholds: pd.DataFrame
    """Each export's thresholds. The one for all classes has no `class`."""
    errors: pd.DataFrame
    """The AP50 that the chosen model loses to each type of error."""
    sizes: pd.DataFrame
    """Its AP50 by object size."""
    label_errors: pd.DataFrame
    """Labels that it contradicts with confidence."""
    audit: pd.DataFrame
    """Each published row beside ours."""
    missing: pd.DataFrame
    """The models that the study asks for and does not have."""

    def __repr__(self) -> str:
        return f"Tables({', '.join(f'{each.name}: {len(getattr(self, each.name))} rows' for each in fields(self))})"


def results(lab: str | os.PathLike[str] | Lab = ".") -> Tables:
    """The results that the lab's last report stored.

    Args:
        lab: The lab's folder.

    Example:
        >>> tables = detlab.results("my-lab")  # doctest: +SKIP
        >>> tables.comparisons.query("verdict == 'better'")  # doctest: +SKIP
    """
    stored = Results.read((lab if isinstance(lab, Lab) else Lab(Path(lab).expanduser())).reports)
    errors, audited = stored.errors, stored.audit.tables if stored.audit else []
    model = {"run": errors.run, "seed": errors.seed} if errors else {}
    return Tables(
        ship=_frame(_flat(ship) for ship in [stored.ship] if ship),
        runs=_frame(
            {"run": run.name, **run.model_dump(include={"seed", "teacher", "protocol", "AP", "AP50", "APs"})}
            | {f"{protocol}_{key}": value for protocol, scores in run.val.items() for key, value in scores.items()}
            | {f"test_{key}": value for key, value in (run.test.summary if run.test else {}).items()}
            for run in stored.runs
        ),
        summaries=_frame(map(_summary, stored.summaries)),
        comparisons=_frame(
            {"table": table.name, "run": row.name, "against": row.against} | _difference(row.difference) | _summary(row)
            for table in stored.tables
            for row in table.rows
        ),
        teachers=_frame(
            {"teacher": lead.teacher, "student": lead.student} | _difference(lead.difference)
            for lead in stored.teachers
        ),
        classes=_frame(
            {"run": run.name, "seed": run.seed, "class": name, "AP": ap}
            for run in stored.runs
            for name, ap in run.per_class.items()
        ),
        exports=_frame(map(_flat, stored.exports)),
        thresholds=_frame(
            {"run": export.run, "seed": export.seed, "target": export.target, "class": name}
            | {key: getattr(threshold, key, None) for key in _THRESHOLD}
            for export in stored.exports
            if (point := export.operating_point)
            for name, threshold in [(None, point.overall), *point.per_class.items()]
        ),
        errors=_frame(model | {"error": kind, "AP50_lost": ap} for kind, ap in (errors.lost if errors else {}).items()),
        sizes=_frame(model | dict(size) for size in (errors.sizes if errors else [])),
        label_errors=_frame(model | _flat(error) for error in (errors.label_errors if errors else [])),
        audit=_frame(
            {"table": table.name, "run": row.name, "against": row.against, "claim": row.claim, "finding": row.finding}
            | {"paper_AP": row.paper.AP, "paper_difference": row.paper_difference}
            | {"AP": row.ours.AP.mean if row.ours and row.ours.AP else None}
            | _difference(row.difference)
            for table in audited
            for row in table.rows
        ),
        missing=_frame({"run": gap.name, "seed": gap.seed, "reason": gap.reason} for gap in stored.missing),
    )


def _frame(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows))


def _flat(record: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record:
        if key == "input":
            flat["input_width"], flat["input_height"] = value or (None, None)
        elif key == "box":
            flat |= zip(("left", "top", "width", "height"), value, strict=True)
        elif key not in _NESTED:
            flat[key] = " ".join(value) if isinstance(value, list) else value
    return flat


def _summary(run: Summary) -> dict[str, Any]:
    row: dict[str, Any] = {"run": run.name, "seeds": len(run.seeds), "missing": len(run.missing)}
    for key in _MEASURES:
        row |= {key: getattr(getattr(run, key), "mean", None), f"{key}_sd": getattr(getattr(run, key), "sd", None)}
    return (
        row | {key: getattr(run, key) for key in ("AP_margin", *_SIZES)} | {"caveats": " ".join(run.caveats.values())}
    )


def _difference(change: Difference | None) -> dict[str, Any]:
    return {"difference" if key == "mean" else key: getattr(change, key, None) for key in Difference.model_fields}
