"""Keeps a worker's unfinished training on the DVC remote, so that it goes on from there if the worker is lost."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

STATE = "state.pt"
"""As in `detlab.train.resume`, whose import would bring torch into a process that only waits."""
BUSY_SHARE = 0.05
"""Uploads take at most this share of the time."""


@contextmanager
def resuming_from_remote(repo: Any, folder: Path) -> Iterator[None]:
    remote = repo.cloud.get_remote()
    files, state = remote.fs, folder / STATE
    kept = files.join(remote.path, "unfinished", f"{folder.name}.pt")
    folder.mkdir(parents=True, exist_ok=True)
    if files.exists(kept):
        files.get_file(kept, str(state))
    finished = threading.Event()

    def version() -> int | None:
        return state.stat().st_mtime_ns if state.exists() else None

    def upload_changes() -> None:
        sent, pause = version(), 1.0
        while not finished.wait(pause):
            if (now := version()) == sent:
                continue
            start = time.monotonic()
            try:
                # A copy, since the trainer replaces the file after each epoch.
                copy = shutil.copyfile(state, folder.with_suffix(".upload"))
                files.makedirs(files.parent(kept), exist_ok=True)
                files.put_file(str(copy), f"{kept}.draft")
                files.move(f"{kept}.draft", kept)
                sent = now
            except Exception as error:  # Each kind of remote has its own, and none is worth ending a training for.
                print(f"The training's state did not reach the remote: {error}")
            pause = max(1.0, (time.monotonic() - start) / BUSY_SHARE)

    (uploader := threading.Thread(target=upload_changes, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        uploader.join()
    if files.exists(kept):
        files.remove(kept)
