"""The folder that a command is told to write into, where it replaces only its own unchanged files."""

import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from detlab.errors import InputError
from detlab.files import DRAFT, file_digest

_THUMBNAILS = (".DS_Store", "Thumbs.db", "desktop.ini")
"""What a file browser leaves in the folders that it shows."""
_LABEL_LAYOUTS = (
    ("images", "labels"),
    ("images", "annotations"),
    ("images", "annotations.xml"),
    ("JPEGImages", "Annotations"),
    ("annotations/instances_*.json",),
    ("_annotations.coco.json",),
    ("data.yaml", "train/labels"),
    ("train/_annotations.coco.json",),
)


@dataclass(frozen=True)
class Destination:
    """A hidden record in the folder lists each file that the command wrote, with its hash.

    >>> with Destination(Path("bundle"), "bundle", ["model.onnx", "triton"]).writing(["model.onnx"]) as draft:
    ...     shutil.copy(export, draft / "model.onnx")
    """

    folder: Path
    command: str
    names: Collection[str]
    """Every file and folder that the command can write there."""

    @contextmanager
    def writing(
        self, wanted: Collection[str], inputs: Iterable[Path] = (), datasets: Iterable[Path] = ()
    ) -> Iterator[Path]:
        """Yield a folder to write the paths `wanted` in. If the block succeeds, they replace the last run's files.

        Refuses first if that would replace a file that is not the command's own, or remove one of `inputs`, or if the
        folder lies in a dataset: one of `datasets`, or any that its layout gives away.
        """
        self._check_place(datasets)
        earlier = {file.resolve() for file in self._own_files(wanted)}
        if used := next((file for file in inputs if file.resolve() in earlier), None):
            raise InputError(f"{used} would be replaced by the new results. Give another folder as --out.")
        del earlier
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=DRAFT, dir=self.folder) as scratch:
            draft, record = Path(scratch, "files"), Path(scratch, "record")
            draft.mkdir()
            yield draft
            with record.open("w") as lines:
                lines.writelines(_line(file, draft) for file in _files(draft))
            # Checked again, since a long video leaves time to add a file.
            for file in self._own_files(wanted):
                file.unlink()
                with suppress(OSError):
                    for parent in file.relative_to(self.folder).parents[:-1]:
                        (self.folder / parent).rmdir()
            # The record goes first, so that a run that is killed here can be repeated.
            record.replace(self._record)
            _move(draft, self.folder)

    @property
    def _record(self) -> Path:
        return self.folder / f".detlab-{self.command}.jsonl"

    def _check_place(self, datasets: Iterable[Path]) -> None:
        if blocking := [path for path in (self.folder, *self.folder.parents) if path.is_file()]:
            raise InputError(f"{blocking[0]} is a file. Give a folder to write into.")
        known, real = {path.resolve() for path in datasets}, self.folder.resolve()
        for folder in takewhile(_can_be_dataset, (real, *real.parents)):
            if folder in known or any(all(any(folder.glob(part)) for part in parts) for parts in _LABEL_LAYOUTS):
                raise InputError(f"{folder} holds a dataset, and detlab never writes into one. Give --out outside it.")

    def _own_files(self, wanted: Collection[str]) -> list[Path]:
        """The last run's files that are unchanged. Refuses if any other file is in the way of `wanted`."""
        recorded = set(self._record.read_text(errors="replace").splitlines(True)) if self._record.is_file() else set()
        targets, own = [self.folder / name for name in wanted], []
        for file in (file for name in self.names for file in _files(self.folder / name)):
            if recorded and file.is_file() and not file.is_symlink() and _line(file, self.folder) in recorded:
                own.append(file)
            elif file.name in _THUMBNAILS or file.name.startswith("._"):
                continue
            elif any(file.is_relative_to(target) or target.is_relative_to(file) for target in targets):
                raise InputError(
                    f"{file} is in the way: `detlab {self.command}` did not write it, or it has changed since. "
                    "Move it, or give another folder as --out."
                )
        return own


def _can_be_dataset(folder: Path) -> bool:
    """A lab, the home folder and whatever lies above them are not datasets, whatever else they hold."""
    return folder not in (Path.home(), folder.parent) and not (folder / "dvc.yaml").is_file()


def _files(path: Path) -> Iterator[Path]:
    """Everything at or under a path but folders. Links are not followed."""
    if path.is_dir() and not path.is_symlink():
        with os.scandir(path) as entries:
            for entry in entries:
                yield from _files(path / entry.name)
    elif os.path.lexists(path):
        yield path


def _line(file: Path, root: Path) -> str:
    return json.dumps([file.relative_to(root).as_posix(), file_digest(file)]) + "\n"


def _move(source: Path, target: Path) -> None:
    """Folders that exist on both sides are merged."""
    if source.is_dir() and target.is_dir():
        for path in source.iterdir():
            _move(path, target / path.name)
    else:
        source.replace(target)
