"""The state of an unfinished training, which is replaced whole after each epoch."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from detlab.errors import InputError, refuse_newer
from detlab.files import flush, remove_drafts, replacing

FORMAT = 1
STATE = "state.pt"
LOCK_WAIT = 15
"""Seconds, which is long enough for a trainer whose DVC was killed to notice and leave."""


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Be the only process that works in this resume folder."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(LOCK_WAIT)
    except Timeout:
        raise InputError(f"Another process is training this run, in {folder}. Let it finish, or stop it.") from None
    with lock:
        remove_drafts(folder)
        yield


def save_state(folder: Path, state: dict[str, Any]) -> None:
    # Through memory, since torch reports a full disk as an internal error and not as an OSError.
    buffer = io.BytesIO()
    torch.save(state | {"format": FORMAT}, buffer)
    with replacing(folder / STATE) as draft:
        draft.write_bytes(buffer.getbuffer())
        flush(draft)


def load_state(folder: Path) -> dict[str, Any] | None:
    if not (path := folder / STATE).exists():
        return None
    try:
        state = torch.load(path, "cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
        raise InputError(f"{path} is damaged. Restore it, or delete it to train this run from the start.") from None
    refuse_newer(state["format"], FORMAT, path)
    return state
