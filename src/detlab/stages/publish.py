"""Brings MLflow into line with the lab's files, and puts the study's best model up for review."""

import sys
from typing import Any

from detlab.errors import InputError, nearest
from detlab.report.results import Results
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.tracking.runs import ledger, writing
from detlab.tracking.runs.contents import report_entry, training_entry
from detlab.tracking.runs.live import Outbox
from detlab.tracking.runs.run_record import RunRecord
from detlab.tracking.runs.uploader import Uploader
from detlab.tracking.store import Store, Unreachable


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
        return _lacks(Store.of(lab), study, _entries(lab, study, Results.read(lab.reports)))
    except (InputError, FileNotFoundError):
        return True


def run(lab: Lab, study: Study) -> None:
    store, outbox, results = Store.of(lab), Outbox(lab), Results.read(lab.reports)
    entries = _entries(lab, study, results)
    store.follow_move()
    if _lacks(store, study, entries):
        try:
            _publish(lab, study, results, entries)
        except Unreachable as error:
            print(f"detlab: {error} The results are safe, and the next run will publish them.", file=sys.stderr)
    if outbox.folder.exists():
        outbox.dismissal.touch()


def _entries(lab: Lab, study: Study, results: Results) -> list[RunRecord]:
    return [*(training_entry(lab, study, results, job) for job in study.jobs), report_entry(lab, study)]


def _lacks(store: Store, study: Study, entries: list[RunRecord]) -> bool:
    return not ledger.holdings(store, study.name).digests.issuperset(entry.digest for entry in entries)


def _publish(lab: Lab, study: Study, results: Results, entries: list[RunRecord]) -> None:
    from tqdm import tqdm

    from detlab.tracking.registry.register import register
    from detlab.tracking.registry.versions import open_registry

    store, (*trainings, report) = Store.of(lab), entries
    with open_registry(lab, study) as registry:
        client = registry.client
        with Outbox(lab).writing_lock:
            Uploader(lab).send(client)
            shown = tqdm(trainings, desc="Publishing", unit="run", disable=None)
            run_ids = {entry.name: writing.publish(client, store, entry) for entry in shown}
        outcome = register(lab, study, results, registry, run_ids)
        # Last, so that a study whose registration was cut short still counts as unpublished.
        writing.publish(client, store, report)
    print(f"The MLflow experiment '{study.name}' holds every training and the report. {outcome}")
