"""The content hash of every file of a dataset, which stands for the data wherever the data itself is absent."""

import stat
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import msgspec

from detlab.data.sources.listing import list_files
from detlab.errors import refuse_newer
from detlab.files import file_digest, replacing
from detlab.study import machine
from detlab.study.data_yaml import Location

FORMAT = 1
_SETTLED_NS = 2 * 10**9
"""A file this fresh can change again within one tick of its clock, so its hash is not remembered."""
Stamp = tuple[int, int, int, int]


class Manifest(msgspec.Struct, kw_only=True):
    version: int = FORMAT
    source: str
    """The hash of the settings that name the data."""
    files: dict[str, str]

    def write(self, folder: Path) -> None:
        with replacing(folder / "manifest.json") as draft:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1))

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        try:
            manifest = msgspec.json.decode((folder / "manifest.json").read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        refuse_newer(manifest.version, FORMAT, folder / "manifest.json")
        return manifest


def scan(location: Location, memory: Path | None, remember: bool = True) -> dict[str, str]:
    """Each file's hash, or an empty string for a dead link. Only files changed since `memory` was saved are read."""
    return hash_changed(location.root, list_files(location), memory, remember)


def hash_changed(root: Path, files: Sequence[str], memory: Path | None, remember: bool = True) -> dict[str, str]:
    try:
        known = msgspec.msgpack.decode(memory.read_bytes(), type=dict[str, tuple[Stamp, str]]) if memory else {}
    except (FileNotFoundError, msgspec.DecodeError):
        known = {}
    settled = time.time_ns() - _SETTLED_NS
    stamps = {file: _stamp(root / file) for file in files}
    digests = {
        file: known[file][1] if file in known and known[file][0] == stamp else "" for file, stamp in stamps.items()
    }
    if changed := [file for file, stamp in stamps.items() if stamp and not digests[file]]:
        digests |= hash_files(root, changed)
        if memory and remember:
            kept = {file: (stamp, digests[file]) for file, stamp in stamps.items() if stamp and stamp[0] < settled}
            with replacing(memory) as draft:
                draft.write_bytes(msgspec.msgpack.encode(kept))
    return digests


def hash_files(root: Path, files: Sequence[str]) -> dict[str, str]:
    from tqdm import tqdm

    with ThreadPoolExecutor(machine.threads()) as pool:
        hashed = pool.map(file_digest, (root / file for file in files))
        return dict(zip(files, tqdm(hashed, "Hashing", len(files), unit=" files", delay=1, disable=None), strict=True))


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    # The change time catches an edit that keeps the size and restores the modification time.
    stamp = status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
    return stamp if stat.S_ISREG(status.st_mode) else None
