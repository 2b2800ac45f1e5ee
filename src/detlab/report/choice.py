"""Chooses the model to ship. The page, results.json, the registry and the terminal all show this one choice."""

from dataclasses import dataclass

from detlab.deploy.benchmark.result import ExportResult
from detlab.report.findings import Findings, Scored
from detlab.report.limits import Check, limit_checks
from detlab.report.results import Choice, Ship


@dataclass(frozen=True)
class Decision:
    """The fields of `Results` that have these names."""

    choice: Choice | None
    ship: Ship | None
    nothing_to_ship: str | None
    ruled_out: dict[str, str]


def decide(findings: Findings, ranked: list[str]) -> Decision:
    """The best-ranked candidate that meets the study's limits, at the seed that is exported.

    Candidates are the exported runs; in a study that exports none, its runs and students. One that is known to break a
    limit is never chosen, and one that is not yet measured only if none is known to fit. Runs are ranked by their mean
    over seeds, so that one lucky seed picks nothing.
    """
    study = findings.study
    names = study.exports or [*study.runs, *study.students] or list(study.teachers)
    first = {(job.name, job.seed) for name in names for job in study.jobs_of(name)[:1]}
    models = {model.result.name: model for model in findings.scored if (model.result.name, model.result.seed) in first}
    failed = {name: _failed_checks(findings, models[name]) for name in ranked if name in models}
    broken = {name: [check for check in checks if check.measured] for name, checks in failed.items()}
    ruled_out = {name: _reasons(checks) for name, checks in broken.items() if checks}
    name = min((name for name in failed if name not in ruled_out), key=lambda name: bool(failed[name]), default=None)
    if name is None:
        unscored = "No run under `exports` is scored yet." if study.exports else "No run is scored at its first seed."
        reason = "Every candidate failed its export check or breaks a limit." if ruled_out else unscored
        return Decision(None, None, reason, ruled_out)
    choice = Choice(run=name, seed=models[name].result.seed)
    if not (study.exports and study.targets):
        reason = f"No run is exported. To get a verified file, list {name} under `exports` and add a target."
        return Decision(choice, None, reason, ruled_out)
    if failed[name] or not (ship := _ship(findings, name)):
        reason = f"{name} is the best candidate, but it is not measured yet ({_reasons(failed[name])})."
        return Decision(choice, None, reason, ruled_out)
    return Decision(choice, ship, None, ruled_out)


def _exports_of(findings: Findings, name: str) -> list[ExportResult]:
    return [export for export in findings.exports if export.run == name]


def _failed_checks(findings: Findings, model: Scored) -> list[Check]:
    checks = limit_checks(_exports_of(findings, model.result.name), model.weights_mb, findings.study.registry)
    return [check for check in checks if not check.passed]


def _reasons(checks: list[Check]) -> str:
    return "; ".join(f"{check.name}: {check.detail}" for check in checks)


def _ship(findings: Findings, name: str) -> Ship | None:
    """The verified file of the first target that has a latency limit, or else of the first in the study."""
    limited = findings.study.registry.max_latency_ms
    for export in sorted(_exports_of(findings, name), key=lambda export: export.target not in limited):
        if export.passed and export.file and export.AP is not None:
            overall = export.operating_point.overall if export.operating_point else None
            return Ship(
                **{key: value for key, value in export if key in Ship.model_fields and key != "precision"},
                **{key: getattr(overall, key, None) for key in ("confidence", "precision", "recall")},
            )
    return None
