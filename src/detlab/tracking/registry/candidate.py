"""Chooses the study's best model under its constraints."""

from statistics import fmean

from detlab.data.record import Dataset
from detlab.files import file_digest, value_digest
from detlab.models.model_card import WEIGHTS
from detlab.report.results import Results
from detlab.score.result import RunResult
from detlab.study.lab import Lab
from detlab.study.registry import RegistrySettings
from detlab.study.schema import Job, Study
from detlab.tracking.registry.checks import own_checks
from detlab.tracking.registry.version_record import Accuracy, VersionRecord, validation_digest
from detlab.tracking.runs.contents import exports_of, origin_of


def best_candidate(lab: Lab, study: Study, results: Results, dataset: Dataset) -> VersionRecord | None:
    """Among the exported runs; in a study that exports none, among all but the teachers."""
    names = study.exports or [*study.runs, *study.students] or list(study.teachers)
    validation = validation_digest(dataset, study.evaluate)
    candidates = [_evidence(lab, results, study.jobs_of(name)[0], validation) for name in names]
    # The mean over seeds ranks them, so that one lucky seed picks nothing.
    mean_ap = {name: fmean(row.AP or 0 for row in results.runs if row.name == name) for name in names}
    return choose(candidates, mean_ap, study.registry)


def choose(
    candidates: list[VersionRecord], mean_ap: dict[str, float], settings: RegistrySettings
) -> VersionRecord | None:
    """A model known to break a constraint is never chosen; one not yet measured only if none is known to fit."""
    failures = {one.run: [check for check in own_checks(one, settings) if not check.passed] for one in candidates}
    possible = [one for one in candidates if not any(check.measured for check in failures[one.run])]
    return max(possible, key=lambda one: (not failures[one.run], mean_ap[one.run]), default=None)


def _evidence(lab: Lab, results: Results, job: Job, validation: str) -> VersionRecord:
    scores, weights = RunResult.read(lab.scores / job.label), lab.model(job) / WEIGHTS
    return VersionRecord(
        identity=value_digest([origin_of(lab, job).key, file_digest(weights)]),
        run=job.name,
        seed=job.seed,
        validation=validation,
        accuracy=Accuracy(AP=scores.AP, AP50=scores.AP50, APs=scores.APs, per_class=scores.per_class),
        parameters=scores.parameters_deployed,
        weights_mb=weights.stat().st_size / 1e6,
        exports=exports_of(results, job),
    )
