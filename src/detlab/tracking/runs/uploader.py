"""The process that sends trainings' progress to MLflow. It ends soon after the lab's last training."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
from filelock import Timeout

from detlab.errors import InputError
from detlab.study.lab import Lab
from detlab.tracking.runs import writing
from detlab.tracking.runs.live import UPLOAD_AFTER_SECONDS, Outbox, Progress
from detlab.tracking.runs.published import PUBLISHED
from detlab.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

PAUSE_SECONDS = 2.0
LINGER_SECONDS = 2 * UPLOAD_AFTER_SECONDS
"""Long enough for the next training to start, which then shares this process's import of MLflow."""


class Uploader:
    def __init__(self, lab: Lab) -> None:
        self._store, self._outbox = Store.of(lab), Outbox(lab)
        self._sent: dict[Path, Progress] = {}

    def serve(self) -> None:
        last_active = time.monotonic()
        with suppress(Timeout), self._outbox.uploader_lock:
            while self._outbox.folder.exists():
                waiting = self._read()
                try:
                    if waiting:
                        with self._store.connect() as client, self._outbox.writing_lock:
                            self.send(client)
                except (InputError, OSError) as error:
                    print(error, flush=True)
                # After sending, so that a slow server does not make it miss the end of a training.
                if any(progress.status == "RUNNING" for progress in waiting.values()):
                    last_active = time.monotonic()
                elif self._outbox.closed.exists() or time.monotonic() - last_active > LINGER_SECONDS:
                    return
                time.sleep(PAUSE_SECONDS)

    def send(self, client: "MlflowClient") -> None:
        """Send what is new. The caller holds the outbox's writing lock."""
        for path, progress in self._read().items():
            earlier = self._sent.get(path)
            if progress != earlier:
                self._write(client, progress, set(earlier.entry.artifacts if earlier else ()))
                self._sent[path] = progress
            if progress.status != "RUNNING":
                path.unlink(missing_ok=True)

    def _read(self) -> dict[Path, Progress]:
        found = {}
        for path in self._outbox.files():
            with suppress(FileNotFoundError):
                found[path] = progress = Progress.model_validate_json(path.read_bytes())
                if progress.status == "RUNNING" and not psutil.pid_exists(progress.pid):
                    progress.status = "KILLED"
        return found

    def _write(self, client: "MlflowClient", progress: Progress, sent: set[str]) -> None:
        run = writing.open_run(client, self._store, progress.entry)
        if PUBLISHED in run.data.tags:
            return
        # A picture moves with its model when the training ends.
        new = {name: path for name, path in progress.entry.artifacts.items() if name not in sent and path.exists()}
        writing.write(client, run, progress.entry.model_copy(update={"artifacts": new}))
        if progress.status != "RUNNING":
            client.set_terminated(run.info.run_id, progress.status)
        elif run.info.status != "RUNNING":
            client.update_run(run.info.run_id, status="RUNNING")


if __name__ == "__main__":
    Uploader(Lab(Path.cwd())).serve()
