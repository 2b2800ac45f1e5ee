"""Reads a dataset in any known format.

A format is one module here and its name in `study.data.Format`. The module has:

- `LAYOUT`, a few words that tell users what it looks like;
- `first_label_file(folder)`, which gives a file that shows the folder to be in this format, or None;
- `read(folder)`, which gives a `RawDataset` and reports what is wrong to the `Folder`.
"""

import posixpath
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from detlab.data import limits
from detlab.data.classes import class_key, list_classes
from detlab.data.formats import coco
from detlab.data.formats.choice import read_format
from detlab.data.formats.folder import Folder, RawDataset, ReadOptions
from detlab.data.naming import SPLITS, split_of
from detlab.data.problems import Problem, refuse
from detlab.data.record import Dataset, Split
from detlab.data.sources.listing import list_files
from detlab.errors import InputError, nearest
from detlab.files import value_digest
from detlab.study import machine
from detlab.study.data import FIFTYONE, Format
from detlab.study.data_yaml import is_yaml, locate


def _formats() -> dict[str, ModuleType]:
    return {name: import_module(f"{__name__}.{name}") for name in get_args(Format)}


@dataclass(frozen=True)
class Origins:
    """Where a split's labels were written."""

    files: list[str | None]
    """For each image."""
    lines: NDArray[np.int64]
    """For each row; 0 where the format has no lines to count."""


@dataclass(frozen=True)
class Reading:
    dataset: Dataset
    """Without the rows and images that could not be read."""
    problems: list[Problem]
    origins: dict[str, Origins]
    root: Path | None
    """Where the images' paths start; None where a COCO file was read without them."""
    unused: list[str]
    """Images in the folder that belong to no split."""


def read_dataset(
    path: Path, format: str | None = None, files: list[str] | None = None, options: ReadOptions | None = None
) -> Reading:
    """Read a dataset's labels and its images' headers. Faults are listed in the result, not raised.

    Args:
        path: A dataset's folder, its `data.yaml`, or one COCO file, which is read without its images.
        format: By default told from the layout.
        files: Read only these files of the folder.
        options: The study's settings that change how labels are read.

    >>> read_dataset(Path("birds/data.yaml")).dataset.classes
    ['crow', 'kite']
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a dataset's folder.")
    if path.suffix.lower() == ".json" and not path.is_dir():
        return _read_json(path, split_of(path.name) or "train")
    if not (path.is_dir() or is_yaml(path)):
        raise InputError(f"{path} is not a folder or a data.yaml. Name a dataset's folder, unpacked.")
    if files is None:
        format, location = format or ("yolo" if is_yaml(path) else None), locate(path)
        path, files = location.root, list_files(location)
    folder = Folder(path, files, options or ReadOptions())
    return _assemble(folder, *read_format(folder, _formats(), format))


def local_path(source: Path | str, label_field: str | None = None) -> Path:
    """The path that a command's argument names. `fiftyone:NAME` is first exported to the machine's cache."""
    if not str(source).startswith(FIFTYONE):
        return Path(source).expanduser()
    from detlab.data.sources.fiftyone_source import export

    folder = machine.cache_folder() / "fiftyone" / value_digest([str(source), label_field])[:16]
    export(str(source).removeprefix(FIFTYONE), label_field, folder)
    return folder


def read_split(source: Path | str, split: str | None = None, format: str | None = None) -> tuple[Dataset, Path | None]:
    """One split of any dataset, unchanged and under the name `val`, and the folder that its files' names start from.

    It needs no lab and no database. By default the split is `val`, or else the only one. Faults of other splits do not
    matter.

        >>> dataset, root = read_split("birds/data.yaml", "test")
        >>> root / dataset.splits["val"].files[0]
        PosixPath('birds/test/images/0001.jpg')
    """
    path = local_path(source)
    reading = read_dataset(path, format)
    splits = reading.dataset.splits
    # A split whose every image is broken is in no dataset, and must not be replaced by another.
    names = {*splits, *(problem.split for problem in reading.problems if problem.split)}
    name = split or (names.pop() if len(names) == 1 else "val")
    _refuse(path, reading, [problem for problem in reading.problems if problem.split in (None, name)])
    if name not in splits:
        raise InputError(f"{source} has no split '{name}'. {nearest(name, splits)}")
    return replace(reading.dataset, splits={"val": splits[name].as_ground_truth()}), reading.root


def _refuse(path: Path, reading: Reading, problems: list[Problem]) -> None:
    root = reading.root or (path if path.is_dir() else path.parent)
    refuse([replace(problem, file=str(root / problem.file)) for problem in problems])


def _read_json(path: Path, split: str) -> Reading:
    folder = Folder(path.parent, [])
    return _assemble(folder, "coco", coco.read_alone(folder, path.name, split))


def _assemble(folder: Folder, format: str, raw: RawDataset) -> Reading:
    """Sort images by name within their splits, and check what is the same for every format."""
    entries = raw.entries
    order = np.argsort(raw.owners, kind="stable")
    whole = Split(
        files=[entry.file for entry in entries],
        digests=[""] * len(entries),
        ids=[entry.id for entry in entries],
        sizes=np.array([entry.size for entry in entries], np.int64).reshape(-1, 2),
        starts=np.searchsorted(raw.owners[order], np.arange(len(entries) + 1)),
        boxes=raw.boxes[order],
        labels=raw.labels[order],
        ignored=raw.ignored[order],
        areas=raw.areas[order],
        only_scored=None if raw.only_scored is None else raw.only_scored[order],
    )
    for image in np.flatnonzero(np.diff(whole.starts) > limits.BOXES):
        entry = entries[image]
        message = f"{entry.file} has more than {limits.BOXES:,} boxes, the limit. Cut it into tiles."
        folder.report(str(entry.label_file), None, message, entry)
    splits, origins = {}, {}
    for name in SPLITS:
        if members := sorted(
            (i for i, entry in enumerate(entries) if entry.split == name), key=whole.files.__getitem__
        ):
            split = whole.select(members) if name == "train" else whole.select(members).as_ground_truth()
            rows = (whole.starts[members] - split.starts[:-1])[split.owners] + np.arange(len(split.labels))
            origins[name] = Origins([entries[i].label_file for i in members], raw.lines[order[rows]])
            # Subfolders reuse stems, and several COCO files reuse ids.
            splits[name] = split if len(set(split.ids)) == len(split) else replace(split, ids=list(split.files))
            for file, count in Counter(split.files).items():
                if count > 1:
                    folder.report(file, None, f"is listed {count} times in the labels of '{name}'. Keep one entry.")
    _check_classes(folder, raw)
    if not (splits and raw.classes) and not any(problem.broken for problem in folder.problems):
        folder.report(".", None, f"there are no labelled images, or no classes, in the format '{format}'.")
    seen = {*whole.files, *(problem.image for problem in folder.problems)}
    unused = [image for image in folder.images if image not in seen]
    for home, count in Counter(map(posixpath.dirname, unused)).items():
        folder.remark(home or ".", f"{count:,} of its images are in no split's labels, and are not used.")
    root = folder.root if folder.files else None
    return Reading(Dataset(format, raw.classes, raw.class_ids, splits), folder.problems, origins, root, unused)


def _check_classes(folder: Folder, raw: RawDataset) -> None:
    for name, count in Counter(raw.classes).items():
        if count > 1:
            folder.report(".", None, f"{count} classes are named '{name}'. Give each one name and one id.")
    spellings = defaultdict(set)
    for name, id in zip(raw.classes, raw.class_ids, strict=True):
        spellings[class_key(name)].add(name)
        if not name.strip():
            folder.report(".", None, f"the class {id} has no name. Give it one.")
    for names in (sorted(names) for names in spellings.values() if len(names) > 1):
        folder.remark(".", f"{list_classes(names)} are read as different classes. To join them, use data.class_map.")
