"""Makes an MLflow run agree with its record. Writing the same record again adds nothing."""

import re
import time
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from detlab.files import file_digest, value_digest
from detlab.tracking.runs.published import PUBLISHED
from detlab.tracking.runs.run_record import RunRecord
from detlab.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

IDENTITY, WEIGHTS = "detlab.identity", "detlab.weights"
"""The tags by which a training's run is found."""


def experiment_id(client: "MlflowClient", store: Store, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        place = store.artifacts and f"{store.artifacts}/{name}"
        # Without its kind, MLflow's UI opens an experiment on the pages for language models.
        return client.create_experiment(name, place, {"mlflow.experimentKind": "custom_model_development"})
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def open_run(client: "MlflowClient", store: Store, record: RunRecord) -> "Run":
    """The record's one run, made if it is missing."""
    experiment = experiment_id(client, store, record.experiment)
    # Release 0.1.0 put the run's name before the identity, and recorded no hash of the weights.
    same_inputs = client.search_runs([experiment], f"tags.`{IDENTITY}` LIKE '%{record.identity}'")
    tags = {WEIGHTS: file_digest(record.weights)} if record.weights else {}
    found = [run for run in same_inputs if all(run.data.tags.get(key, value) == value for key, value in tags.items())]
    if not found:
        return client.create_run(experiment, run_name=record.name, tags={IDENTITY: record.identity, **tags})
    run, *duplicates = sorted(found, key=lambda run: (PUBLISHED not in run.data.tags, run.info.start_time))
    # Two machines can start the same training at once; MLflow has no lock to stop them.
    for duplicate in duplicates:
        if PUBLISHED not in duplicate.data.tags:
            client.delete_run(duplicate.info.run_id)
    if tags and WEIGHTS not in run.data.tags:
        client.set_tag(run.info.run_id, WEIGHTS, tags[WEIGHTS])
    return run


def write(client: "MlflowClient", run: "Run", record: RunRecord) -> None:
    from mlflow.entities import Metric, Param, RunTag

    run_id, now = run.info.run_id, int(time.time() * 1000)
    curves: dict[str, dict[int, float]] = {}
    for row in record.history:
        for key, value in row.items():
            if key != "epoch" and value is not None:
                curves.setdefault(key, {})[int(row["epoch"] or 0)] = value
    metrics = []
    for key, curve in with_valid_keys(curves).items():
        sent = {point.step for point in client.get_metric_history(run_id, key)} if key in run.data.metrics else set()
        metrics += [Metric(key, value, now, step) for step, value in curve.items() if step not in sent]
    finals = with_valid_keys(record.metrics)
    metrics += [Metric(key, value, now, 0) for key, value in finals.items() if run.data.metrics.get(key) != value]
    settings = with_valid_keys(record.settings)
    client.log_batch(
        run_id,
        metrics,
        [Param(key, value) for key, value in settings.items() if key not in run.data.params],
        [RunTag(key, value) for key, value in record.tags.items() if run.data.tags.get(key) != value],
    )
    if run.info.run_name != record.name:
        client.update_run(run_id, name=record.name)
    for name, path in record.artifacts.items():
        if path.is_dir():
            _clear(client, run, name)
            client.log_artifacts(run_id, str(path), name)
        else:
            client.log_artifact(run_id, str(path), name.rpartition("/")[0] or None)


def publish(client: "MlflowClient", store: Store, record: RunRecord, update: bool = True) -> str:
    """Complete the record's run, and give its id. Without `update`, a run that was complete before is left as it is."""
    run = open_run(client, store, record)
    if (published := run.data.tags.get(PUBLISHED)) is None or (update and published != record.digest):
        write(client, run, record)
        if run.info.status != "FINISHED":
            client.set_terminated(run.info.run_id)
        client.set_tag(run.info.run_id, PUBLISHED, record.digest)
    return run.info.run_id


def _clear(client: "MlflowClient", run: "Run", folder: str) -> None:
    """A table that the study has dropped must not stay beside the new ones."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    if PUBLISHED in run.data.tags and client.list_artifacts(run.info.run_id, folder):
        get_artifact_repository(run.info.artifact_uri).delete_artifacts(folder)


def with_valid_keys[Value](values: Mapping[str, Value]) -> dict[str, Value]:
    """The values under keys that MLflow accepts. Where two names would share a key, a hash of the name is added."""
    keys = {name: _valid_key(name) for name in values}
    counts = Counter(keys.values())
    return {
        key if key == name or counts[key] == 1 else f"{key[:240]}.{value_digest(name)[:8]}": values[name]
        for name, key in keys.items()
    }


def _valid_key(name: str) -> str:
    """MLflow allows few characters in a key, and reads it as a path."""
    return "/".join(re.sub(r"[^\w .-]|^\.+$", "_", part) or "_" for part in name.split("/"))[:250].lstrip(".")
