"""What a store already holds, read without importing MLflow, which takes longer than a whole idle `dvc repro` stage."""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detlab.tracking.store import Store

IDENTITY = "detlab.identity"
"""The tag that names what a run records, the same in every lab and on every machine."""
PUBLISHED = "detlab.published"
"""The tag that holds the hash of a run's contents. It is set last, so an interrupted upload is repeated."""


@dataclass(frozen=True)
class Holdings:
    experiment_id: str | None = None
    digests: frozenset[str] = frozenset()
    """Of the experiment's complete runs."""


def holdings(store: Store, experiment: str) -> Holdings:
    """Empty if the store cannot be read."""
    if store.database and store.database.exists():
        return _from_database(store.database, experiment)
    return _from_server(store, experiment) if store.is_server else Holdings()


def _from_database(path: Path, experiment: str) -> Holdings:
    query = """
        SELECT experiment_id, tags.value FROM tags JOIN runs USING (run_uuid) JOIN experiments USING (experiment_id)
        WHERE tags.key = ? AND experiments.name = ?
        AND runs.lifecycle_stage = 'active' AND experiments.lifecycle_stage = 'active'
    """
    with closing(sqlite3.connect(path, timeout=60)) as database:
        rows = database.execute(query, (PUBLISHED, experiment)).fetchall()
    return Holdings(str(rows[0][0]), frozenset(digest for _, digest in rows)) if rows else Holdings()


def _from_server(store: Store, experiment: str) -> Holdings:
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
                return Holdings(found["experiment_id"], frozenset(digests))
            search["page_token"] = page["next_page_token"]
    except requests.RequestException:
        return Holdings()
