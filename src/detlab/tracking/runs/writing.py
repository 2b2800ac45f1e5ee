"""Makes an MLflow run agree with its entry. Writing the same entry again adds nothing."""

import re
import time
from typing import TYPE_CHECKING

from detlab.tracking.runs.ledger import IDENTITY, PUBLISHED
from detlab.tracking.runs.run_record import RunRecord
from detlab.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


def experiment_id(client: "MlflowClient", store: Store, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        place = store.artifacts and f"{store.artifacts}/{name}"
        # Without its kind, MLflow's UI opens an experiment on the pages for language models.
        return client.create_experiment(name, place, {"mlflow.experimentKind": "custom_model_development"})
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def open_run(client: "MlflowClient", store: Store, entry: RunRecord) -> "Run":
    """The entry's one run, made if it is missing."""
    experiment = experiment_id(client, store, entry.experiment)
    found = client.search_runs([experiment], f"tags.`{IDENTITY}` = '{entry.identity}'", order_by=["start_time ASC"])
    if not found:
        return client.create_run(experiment, run_name=entry.name, tags={IDENTITY: entry.identity})
    # Two machines can start the same training at once; MLflow has no lock to stop them.
    for duplicate in found[1:]:
        client.delete_run(duplicate.info.run_id)
    return found[0]


def write(client: "MlflowClient", run: "Run", entry: RunRecord) -> None:
    from mlflow.entities import Metric, Param, RunTag

    run_id, now = run.info.run_id, int(time.time() * 1000)
    curves: dict[str, dict[int, float]] = {}
    for row in entry.history:
        for key, value in row.items():
            if key != "epoch" and value is not None:
                curves.setdefault(_key(key), {})[int(row["epoch"] or 0)] = value
    metrics = []
    for key, curve in curves.items():
        sent = {point.step for point in client.get_metric_history(run_id, key)} if key in run.data.metrics else set()
        metrics += [Metric(key, value, now, step) for step, value in curve.items() if step not in sent]
    finals = {_key(key): value for key, value in entry.metrics.items()}
    metrics += [Metric(key, value, now, 0) for key, value in finals.items() if run.data.metrics.get(key) != value]
    settings = {_key(key): value for key, value in entry.settings.items()}
    client.log_batch(
        run_id,
        metrics,
        [Param(key, value) for key, value in settings.items() if key not in run.data.params],
        [RunTag(key, value) for key, value in entry.tags.items() if run.data.tags.get(key) != value],
    )
    for name, path in entry.artifacts.items():
        if path.is_dir():
            _clear(client, run, name)
            client.log_artifacts(run_id, str(path), name)
        else:
            client.log_artifact(run_id, str(path), name.rpartition("/")[0] or None)


def publish(client: "MlflowClient", store: Store, entry: RunRecord) -> str:
    """Complete the entry's run, and give its id."""
    run = open_run(client, store, entry)
    if run.data.tags.get(PUBLISHED) != entry.digest:
        write(client, run, entry)
        if run.info.status != "FINISHED":
            client.set_terminated(run.info.run_id)
        client.set_tag(run.info.run_id, PUBLISHED, entry.digest)
    return run.info.run_id


def _clear(client: "MlflowClient", run: "Run", folder: str) -> None:
    """A table that the study has dropped must not stay beside the new ones."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    if PUBLISHED in run.data.tags and client.list_artifacts(run.info.run_id, folder):
        get_artifact_repository(run.info.artifact_uri).delete_artifacts(folder)


def _key(name: str) -> str:
    """MLflow allows few characters in a key, and reads it as a path."""
    return "/".join(re.sub(r"[^\w .-]|^\.+$", "_", part) or "_" for part in name.split("/"))[:250].lstrip(".")
