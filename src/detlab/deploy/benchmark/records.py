"""What the export and benchmark stages store beside each file. Light to import."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from detlab.deploy.benchmark.result import ExportFacts
from detlab.errors import refuse_newer
from detlab.files import SEAL, is_intact, read_json, remove, replacing, sealing, write_json

FORMAT = 2
EXPORT, MEASUREMENT = "export.json", "measurement.json"


class Record(BaseModel):
    """Its scores have a key of their own, so that a corrected label outdates them and nothing else."""

    format: int = FORMAT
    key: str
    """The hash of everything that made the file or the measurement. It holds no name of a run or target."""
    facts: ExportFacts
    scores_key: str | None = None
    """The hash of the validation set and of how it was scored."""
    scores: ExportFacts | None = None
    contents: str = ""
    """Of an export: the hash of its files."""
    setup: dict[str, Any] = {}
    """Of a measurement: the hardware, driver, versions, threads and images. One table's rows all have the same."""
    repeat: bool = False
    """Of a measurement: it holds for its file, but a better file can now be built where the hardware is."""

    def scores_under(self, key: str) -> ExportFacts | None:
        return self.scores if self.scores_key == key else None

    def write(self, path: Path) -> None:
        write_json(path, {"format": FORMAT} | self.model_dump(mode="json", exclude_defaults=True))

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if the file is missing, damaged, or of an earlier format."""
        try:
            stored = read_json(path)
            version = int(stored["format"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        refuse_newer(version, FORMAT, path)
        with suppress(ValueError):
            return cls.model_validate(stored) if version == FORMAT else None
        return None


@contextmanager
def editing(folder: Path) -> Iterator[Path]:
    """Yield a copy of a sealed folder, which takes its place if the block succeeds."""
    with sealing(folder) as draft:
        _copy(folder, draft, SEAL)
        yield draft


def misplaced(name: str, wanted: Mapping[Path, str], folders: Iterable[Path]) -> dict[Path, Path]:
    """For each wanted folder that lacks the record of its key, another folder that has it, as after a rename."""
    missing = {
        folder: key for folder, key in wanted.items() if not ((kept := Record.read(folder / name)) and kept.key == key)
    }
    found = {
        record.key: folder
        for folder in (sorted(folders) if missing else [])
        if (record := Record.read(folder / name)) and record.key in missing.values() and is_intact(folder)
    }
    return {folder: found[key] for folder, key in missing.items() if key in found}


def move_into_place(name: str, wanted: Mapping[Path, str], folders: Iterable[Path]) -> None:
    """Move the folders that `misplaced` finds. Two runs may have swapped names, so all are copied first."""
    sources = misplaced(name, wanted, folders)
    with ExitStack() as moves:
        for folder, source in sources.items():
            _copy(source, moves.enter_context(replacing(folder)))
    for source in set(sources.values()) - wanted.keys():
        remove(source)


def _copy(source: Path, destination: Path, *without: str) -> None:
    # Without permissions: DVC can make its outputs read-only.
    ignored = shutil.ignore_patterns(*without)
    shutil.copytree(source, destination, ignore=ignored, copy_function=shutil.copyfile, dirs_exist_ok=True)
