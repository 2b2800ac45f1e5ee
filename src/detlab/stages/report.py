"""Renders the report from stored results. It needs neither the images nor torch."""

from typing import TYPE_CHECKING, Any

from detlab.models.card import CARD, ModelCard
from detlab.stages import benchmark, training
from detlab.stages.evaluate import Scorer
from detlab.stages.inputs import content_digest
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study

if TYPE_CHECKING:
    from detlab.report.evidence import Evidence
    from detlab.report.results import Reason

CODE = (
    "report",
    "score",
    "data/card.py",
    "data/record.py",
    "deploy/result.py",
    "stages/benchmark.py",
    "study/tables.py",
)


def inputs(lab: Lab, study: Study) -> dict[str, Any]:
    return study.model_dump(mode="json", exclude={"registry"})


def _why_missing(lab: Lab, study: Study, job: Job) -> "Reason":
    if training.is_finished(lab, study, job):
        return "not scored"
    if lab.record.is_file() and training.resume_folder(lab, study, job).exists():
        return "unfinished or failed"
    return "out of date" if (lab.model(job) / CARD).is_file() else "not trained"


def gather(lab: Lab, study: Study) -> "Evidence":
    """Only what was made as the study now asks; anything else is listed as missing."""
    from detlab.data.record import Dataset
    from detlab.report.evidence import Curated, Evidence, Scored
    from detlab.report.results import Missing
    from detlab.score.result import RunResult

    scorer, scored, missing = Scorer(lab, study), [], []
    for job in study.jobs:
        scores = scorer.scores(job) if training.is_finished(lab, study, job) else None
        if scores and (origin := ModelCard.read(lab.model(job)).origin):
            scored.append(Scored(RunResult.read(scores), origin, lab.model(job), scores))
        else:
            missing.append(Missing(name=job.name, seed=job.seed, reason=_why_missing(lab, study, job)))
    data = Curated(Dataset.load(lab.record), content_digest(lab.record), lab.curated) if lab.record.is_file() else None
    return Evidence(study, data, scored, missing, benchmark.results(lab, study), scorer.examples() if data else None)


def run(lab: Lab, study: Study) -> None:
    from detlab.report.writing import PAGE, write

    write(gather(lab, study), lab.reports)
    print(f"The report is at {lab.reports / PAGE}")
