"""Brings MLflow up to date with the lab's files, registers the chosen model for review, and prints the result."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from detlab.errors import InputError, nearest
from detlab.report.closing import closing_lines
from detlab.report.results import Results
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.tracking.runs import writing
from detlab.tracking.runs.contents import report_record, training_records
from detlab.tracking.runs.live import Outbox
from detlab.tracking.runs.published import published_runs
from detlab.tracking.runs.run_record import RunRecord
from detlab.tracking.runs.uploader import Uploader
from detlab.tracking.store import Store, Unreachable

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "DVC_EXP_NAME"
"""DVC sets this variable under `dvc exp run`: in the workspace, with `--temp`, and for queued experiments."""


def inputs(lab: Lab, study: Study) -> Any:
    return {"study": study.name, "registry": study.registry.model_dump(mode="json")}


def check(lab: Lab, study: Study) -> None:
    for target in study.registry.max_latency_ms:
        place = f"params.yaml: registry.max_latency_ms.{target}"
        if target not in study.targets:
            raise InputError(f"{place}: there is no target '{target}'. {nearest(target, study.targets)}")
        if not study.exports:
            raise InputError(f"{place}: no run is timed, so none can meet this. List the candidates under `exports`.")


def pending(lab: Lab, study: Study) -> bool:
    try:
        trainings = training_records(lab, study, Results.read(lab.reports))
        return not _is_published(lab, study, [*trainings.values(), report_record(lab, study)])
    except (InputError, FileNotFoundError):
        return True


def run(lab: Lab, study: Study) -> None:
    results = Results.read(lab.reports)
    trainings, report = training_records(lab, study, results), report_record(lab, study)
    try:
        if experiment := os.environ.get(EXPERIMENT):
            _log_experiment(lab, study, trainings, experiment)
        elif not _is_published(lab, study, [*trainings.values(), report]):
            _publish(lab, study, results, trainings, report)
    except Unreachable as error:
        print(f"detlab: {error} The results are safe, and the next run will publish them.", file=sys.stderr)
    Outbox(lab).close()
    print(*closing_lines(results), sep="\n")


def _is_published(lab: Lab, study: Study, records: Iterable[RunRecord]) -> bool:
    return published_runs(Store.of(lab), study.name).digests.issuperset(record.digest for record in records)


def _log_experiment(lab: Lab, study: Study, trainings: dict[str, RunRecord], name: str) -> None:
    """An experiment adds the runs of its new trainings. Earlier runs, the report and the registry do not change."""
    if not _is_published(lab, study, trainings.values()):
        for record in trainings.values():
            record.tags["detlab.experiment"] = name
        with Store.of(lab).connect() as client:
            _log_trainings(lab, client, trainings, update=False)
    print(
        f"The MLflow experiment '{study.name}' holds every training. An experiment registers nothing: "
        f"to have its model reviewed, run `dvc exp apply {name} && dvc repro`."
    )


def _publish(lab: Lab, study: Study, results: Results, trainings: dict[str, RunRecord], report: RunRecord) -> None:
    from detlab.tracking.registry.register import register
    from detlab.tracking.registry.versions import open_registry

    with open_registry(lab, study) as registry:
        outcome = register(lab, study, results, registry, _log_trainings(lab, registry.client, trainings, update=True))
        # Last, so that a study whose registration was interrupted still counts as unpublished.
        writing.publish(registry.client, Store.of(lab), report)
    # Asked now, while MLflow is imported, so that the next run finds the answer stored.
    published_runs(Store.of(lab), study.name)
    print(f"The MLflow experiment '{study.name}' holds every training and the report. {outcome}")


def _log_trainings(lab: Lab, client: "MlflowClient", trainings: dict[str, RunRecord], update: bool) -> dict[str, str]:
    """Gives each job's MLflow run, by its label."""
    from tqdm import tqdm

    with Outbox(lab).writing_lock:
        Uploader(lab).send(client)
        shown = tqdm(trainings.items(), desc="Publishing", unit="run", disable=None)
        return {label: writing.publish(client, Store.of(lab), record, update) for label, record in shown}
