"""Renders the report from stored results. It needs neither the images nor torch."""

import sys
from typing import TYPE_CHECKING, Any

from detlab.deploy.benchmark.result import ExportResult
from detlab.errors import InputError
from detlab.files import content_digest, read_json
from detlab.models.model_card import CARD, ModelCard
from detlab.report.search_record import read_searches
from detlab.stages import curate, export_results, fetch
from detlab.stages.evaluate import Scorer
from detlab.stages.identity import Trainings, resume_folder
from detlab.study import devices
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study

if TYPE_CHECKING:
    from detlab.report.findings import Findings
    from detlab.report.results import Reason, Results


def inputs(lab: Lab, study: Study) -> dict[str, Any]:
    limits = study.registry.model_dump(mode="json", include={"max_latency_ms", "latency_figure", "max_size_mb"})
    data = {"title": study.data.title, "flight": study.data.flight}
    searches = [search.model_dump(mode="json") for search in read_searches(lab, study)]
    return study.model_dump(mode="json") | {"data": data, "registry": limits, "search": searches}


def _why_missing(trainings: Trainings, job: Job) -> "Reason":
    lab, study = trainings.lab, trainings.study
    if trainings.is_finished(job):
        return "not scored"
    if lab.record.is_file() and resume_folder(lab, study, job).exists():
        return "unfinished or failed"
    return "out of date" if (lab.model(job) / CARD).is_file() else "not trained"


def gather(lab: Lab, study: Study, data_is_current: bool = True) -> "Findings":
    """Only what was made as the study now asks; anything else is listed as missing."""
    from detlab.data.record import Dataset
    from detlab.report.findings import Curated, Findings, Scored
    from detlab.report.results import Missing
    from detlab.score.result import RunResult

    scorer, trainings, scored, missing = Scorer(lab, study), Trainings(lab, study), [], []
    for job in study.scored_jobs:
        scores = scorer.scores(job) if trainings.is_finished(job) else None
        if scores and (origin := ModelCard.read(lab.model(job)).origin):
            scored.append(Scored(RunResult.read(scores), origin, lab.model(job), scores))
        else:
            missing.append(Missing(name=job.name, seed=job.seed, reason=_why_missing(trainings, job)))
    # The files of a model that is out of date may still be there, exported and timed.
    stale = {(gap.name, gap.seed) for gap in missing}
    asked = {"run", "seed", "target", "runtime", "precision", "device"}
    exports = [
        ExportResult(**row.model_dump(include=asked)) if (row.run, row.seed) in stale else row
        for row in export_results.results(lab, study)
    ]
    if not lab.record.is_file():
        return Findings(study, None, scored, missing, exports, None)
    data = Curated(Dataset.load(lab.record), content_digest(lab.record), lab.curated, trainings.data, data_is_current)
    return Findings(study, data, scored, missing, exports, scorer.examples(), read_searches(lab, study))


def _write(lab: Lab, study: Study, data_is_current: bool = True) -> "Results":
    from detlab.report.writing import PAGE, write

    results = write(gather(lab, study, data_is_current), lab.reports)
    print(f"The report is at {lab.reports / PAGE}")
    return results


def run(lab: Lab, study: Study) -> None:
    _write(lab, study)


def run_early(lab: Lab, study: Study, score: bool) -> None:
    """For a study that is part done. New scores go outside runs/, where `evaluate` later finds them."""
    from detlab.report.closing import closing_lines

    if score and (finished := list(filter(Trainings(lab, study).is_finished, study.scored_jobs))):
        scorer = Scorer(lab, study)
        try:
            with devices.using(devices.torch_device()):
                scorer.score(finished, scorer.early)
        except InputError as error:
            print(f"detlab: some models stay unscored: {error}", file=sys.stderr)
    checked = lab.inputs / "curate.json"
    same = checked.is_file() and read_json(checked)["settings"] == curate.inputs(lab, study)
    results = _write(lab, study, lab.record.is_file() and same and not fetch.pending(lab, study))
    print(*closing_lines(results), sep="\n")
