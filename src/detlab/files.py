"""Content hashes, and writes that appear whole or not at all."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

SEAL = "contents.sha256"
DRAFT = ".draft-"
"""Starts the name of whatever is being written."""


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def value_digest(value: Any) -> str:
    """The hash of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def path_digest(path: Path) -> str:
    """The hash of a file, or of the names and contents of a folder's files."""
    if not path.is_dir():
        return file_digest(path)
    members = (member for member in path.rglob("*") if member.is_file() and member.name != SEAL)
    members = (member for member in members if "__pycache__" not in member.parts)
    return value_digest({member.relative_to(path).as_posix(): file_digest(member) for member in members})


@cache
def _digest_at(path: Path, *_version: int) -> str:
    return file_digest(path)


def content_digest(path: Path) -> str:
    """`path_digest`, read once however many runs share a large file."""
    if path.is_dir():
        return path_digest(path)
    status = path.stat()
    return _digest_at(path, status.st_size, status.st_ctime_ns, status.st_ino)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield draft
        if draft.is_dir():
            remove(path)
        draft.replace(path)
    finally:
        remove(draft)


def remove_drafts(folder: Path) -> None:
    """What killed processes were writing. Nothing may be at work in the folder."""
    for draft in folder.glob(f"{DRAFT}*"):
        remove(draft)


@contextmanager
def sealing(folder: Path) -> Iterator[Path]:
    """`replacing`, for a folder that is kept from run to run. `is_intact` can then tell if it has been damaged."""
    with replacing(folder) as draft:
        draft.mkdir()
        yield draft
        (draft / SEAL).write_text(path_digest(draft))


def is_intact(folder: Path) -> bool:
    return (folder / SEAL).is_file() and (folder / SEAL).read_bytes() == path_digest(folder).encode()


def flush(path: Path) -> None:
    """Make a file survive a power cut, before it replaces the only other copy."""
    with path.open("rb") as stream:
        os.fsync(stream.fileno())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def json_text(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_keyed(path: Path, key: str) -> Any:
    """A JSON record whose `key` is this one; None if it has another, or is missing or damaged."""
    try:
        record = read_json(path)
        return record if record["key"] == key else None
    except (FileNotFoundError, ValueError):
        return None
