"""A training's curves in MLflow, as it trains.

The training only writes a small file each epoch. One uploader process for the whole lab sends those files on, so no
training imports MLflow or waits for a server. Whatever the uploader misses, `publish` sends.

MLflow's own asynchronous logging cannot do this. It creates a run synchronously, waits at exit until its queue is
empty, and drops a batch that fails.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from detlab.files import value_digest, write_text
from detlab.models.model_card import Origin
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.tracking.runs.run_record import RunRecord

UPLOAD_AFTER_SECONDS = 10.0
"""A shorter training is over before anybody could watch it, and starting the uploader would slow it down."""


class Progress(BaseModel):
    format: Literal[1] = 1
    entry: RunRecord
    pid: int
    status: Literal["RUNNING", "FINISHED", "FAILED", "KILLED"] = "RUNNING"


class Outbox:
    """The folder through which a lab's trainings talk to its uploader."""

    def __init__(self, lab: Lab) -> None:
        self.folder = lab.state / "live"
        self.uploader_lock = FileLock(self.folder / "uploader.lock", timeout=0)
        self.writing_lock = FileLock(self.folder / "writing.lock")
        """Held while writing runs, so that the uploader and `publish` never both make the same one."""
        self.closed = self.folder / "closed"
        """Tells the uploader that no further training is about to start."""

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("run-*.json"))

    def close(self) -> None:
        if self.folder.exists():
            self.closed.touch()


class LiveRun:
    """Shows one training in MLflow for the length of a `with` block. It never waits for MLflow, and never fails.

    Example:
        >>> with LiveRun(lab, study, job, origin) as live:
        ...     live.epoch({"epoch": 1, "loss/box": 2.5})
    """

    def __init__(self, lab: Lab, study: Study, job: Job, origin: Origin) -> None:
        self._lab, self._outbox = lab, Outbox(lab)
        self._progress = Progress(entry=RunRecord.of_training(study.name, job, origin), pid=os.getpid())
        self._file = self._outbox.folder / f"run-{value_digest([study.name, self._progress.entry.identity])[:16]}.json"
        self._timer = threading.Timer(UPLOAD_AFTER_SECONDS, self._start_uploader)

    def __enter__(self) -> Self:
        self._save()
        self._timer.start()
        return self

    def epoch(self, row: dict[str, Any]) -> None:
        self._progress.entry.history.append(dict(row))
        self._save()

    def picture(self, path: Path) -> None:
        self._progress.entry.artifacts[path.name] = path.absolute()
        self._save()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.cancel()
        self._progress.status = "FINISHED" if kind is None else "FAILED" if issubclass(kind, Exception) else "KILLED"
        self._save()

    def _save(self) -> None:
        with suppress(OSError):
            write_text(self._file, self._progress.model_dump_json())

    def _start_uploader(self) -> None:
        with suppress(OSError, Timeout):
            self._outbox.closed.unlink(missing_ok=True)
            with self._outbox.uploader_lock:
                pass
            with (self._outbox.folder / "uploader.log").open("w") as log:
                # In a session of its own, since it also serves the trainings after this one.
                subprocess.Popen(
                    [sys.executable, "-m", "detlab.tracking.runs.uploader"],
                    cwd=self._lab.home,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
