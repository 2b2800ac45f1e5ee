"""Which runs a store already holds. Importing MLflow takes longer than a whole idle stage, so it is avoided."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from detlab.errors import InputError
from detlab.files import read_keyed, value_digest, write_json
from detlab.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MOST_RUNS = 50_000
"""The most that MLflow gives at once."""
PUBLISHED = "detlab.published"
"""The tag that holds the hash of a run's contents. It is set last, so an interrupted upload is repeated."""


class PublishedRuns(BaseModel):
    experiment_id: str | None = None
    digests: frozenset[str] = frozenset()
    """Of the experiment's complete runs."""


def published_runs(store: Store, experiment: str) -> PublishedRuns:
    """Empty if the store cannot be read."""
    if store.is_server:
        return _from_server(store, experiment)
    with suppress(InputError):
        if store.database is None:
            with store.connect() as client:
                return _from_client(client, experiment)
        if store.database.exists():
            return _from_lab(store, store.database, experiment)
    return PublishedRuns()


def _from_lab(store: Store, database: Path, experiment: str) -> PublishedRuns:
    """MLflow's last answer holds for as long as nothing has changed or moved the database's file."""

    def state() -> str:
        status = database.stat()
        return value_digest([experiment, str(database), status.st_size, status.st_ctime_ns])

    if stored := read_keyed(cache := database.with_name("published.json"), state()):
        return PublishedRuns.model_validate(stored)
    with store.connect() as client:
        key, found = state(), _from_client(client, experiment)
    write_json(cache, {"key": key, **found.model_dump(mode="json")})
    return found


def _from_client(client: "MlflowClient", name: str) -> PublishedRuns:
    experiment = client.get_experiment_by_name(name)
    if experiment is None or experiment.lifecycle_stage == "deleted":
        return PublishedRuns()
    runs = client.search_runs([experiment.experiment_id], f"tags.`{PUBLISHED}` LIKE '%'", max_results=_MOST_RUNS)
    digests = frozenset(run.data.tags[PUBLISHED] for run in runs)
    return PublishedRuns(experiment_id=experiment.experiment_id, digests=digests)


def _from_server(store: Store, experiment: str) -> PublishedRuns:
    """Through its REST API."""
    import requests

    session = requests.Session()
    if store.login or "MLFLOW_TRACKING_USERNAME" in os.environ:
        session.auth = store.login or (
            os.environ["MLFLOW_TRACKING_USERNAME"],
            os.getenv("MLFLOW_TRACKING_PASSWORD", ""),
        )
    elif token := os.getenv("MLFLOW_TRACKING_TOKEN"):
        session.headers["Authorization"] = f"Bearer {token}"

    def call(method: str, endpoint: str, **arguments: Any) -> Any:
        response = session.request(method, f"{store.uri.rstrip('/')}/api/2.0/mlflow/{endpoint}", timeout=5, **arguments)
        response.raise_for_status()
        return response.json()

    digests: set[str] = set()
    try:
        found = call("GET", "experiments/get-by-name", params={"experiment_name": experiment})["experiment"]
        search = {"experiment_ids": [found["experiment_id"]], "max_results": 1000}
        while True:
            page = call("POST", "runs/search", json=search)
            tags = (tag for run in page.get("runs", []) for tag in run["data"].get("tags", []))
            digests.update(tag["value"] for tag in tags if tag["key"] == PUBLISHED)
            if not page.get("next_page_token"):
                return PublishedRuns(experiment_id=found["experiment_id"], digests=frozenset(digests))
            search["page_token"] = page["next_page_token"]
    except requests.RequestException:
        return PublishedRuns()
