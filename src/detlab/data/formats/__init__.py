"""Reads a dataset in any known format. A format is a module with `matches(folder)` and `read(folder)`."""

import posixpath
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detlab.data import limits
from detlab.data.formats import coco, visdrone, yolo
from detlab.data.formats.sheet import Folder, Sheet
from detlab.data.naming import SPLITS, split_of
from detlab.data.problems import Problem, refuse
from detlab.data.record import Dataset, Split
from detlab.data.sources.listing import list_files
from detlab.errors import InputError

# Where a folder has been converted and holds two, the first wins: YOLO has lost the ignored regions and crowds.
FORMATS = {"visdrone": visdrone, "coco": coco, "yolo": yolo}


@dataclass(frozen=True)
class Origins:
    """Where a split's labels were written."""

    files: list[str | None]
    """For each image."""
    lines: NDArray[np.int64]
    """For each row."""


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


def read_dataset(path: Path, format: str | None = None, files: list[str] | None = None) -> Reading:
    """A dataset's folder (only these `files` of it, if given), its `data.yaml`, or one COCO file without images."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a dataset's folder.")
    if path.suffix.lower() == ".json" and not path.is_dir():
        return _read_json(path, split_of(path.name) or "train")
    if path.suffix.lower() in (".yaml", ".yml") and not path.is_dir():
        others = (file for file in list_files(path.parent) if not file.lower().endswith((".yaml", ".yml")))
        return read_dataset(path.parent, "yolo", sorted([path.name, *others]))
    if not path.is_dir():
        raise InputError(f"{path} is not a folder. Name a dataset's folder, unpacked.")
    folder = Folder(path, list_files(path) if files is None else files)
    format = format or next((name for name, module in FORMATS.items() if module.matches(folder)), None)
    if format is None:
        raise InputError(
            f"{path} has {len(folder.images):,} images, but no labels in a known layout: VisDrone (images/ beside "
            "annotations/), COCO (a JSON file) or YOLO (images/ beside labels/, with a data.yaml)."
        )
    return _assemble(folder, format, FORMATS[format].read(folder))


def read_truth(path: Path) -> Dataset:
    """One VisDrone split folder or one COCO JSON file, unchanged, as the split `val`."""
    reading = _read_json(path, "val") if path.is_file() else read_dataset(path)
    refuse([replace(problem, file=_joined(path, problem.file)) for problem in reading.problems])
    if len(splits := reading.dataset.splits) > 1:
        raise InputError(f"{path} holds the splits {', '.join(splits)}. Name the folder or JSON file of one of them.")
    return replace(reading.dataset, splits={"val": next(iter(splits.values()))})


def _joined(path: Path, file: str) -> str:
    return str((path if path.is_dir() else path.parent) / file)


def _read_json(path: Path, split: str) -> Reading:
    folder = Folder(path.parent, [])
    return _assemble(folder, "coco", coco.read_alone(folder, path.name, split))


def _assemble(folder: Folder, format: str, sheet: Sheet) -> Reading:
    """Sort images by name within their splits, and check what is the same for every format."""
    entries = sheet.entries
    order = np.argsort(sheet.owners, kind="stable")
    whole = Split(
        files=[entry.file for entry in entries],
        digests=[""] * len(entries),
        ids=[entry.id for entry in entries],
        sizes=np.array([entry.size for entry in entries], np.int64).reshape(-1, 2),
        starts=np.searchsorted(sheet.owners[order], np.arange(len(entries) + 1)),
        boxes=sheet.boxes[order],
        labels=sheet.labels[order],
        ignored=sheet.ignored[order],
        areas=sheet.areas[order],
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
            split = whole.select(members)
            rows = (whole.starts[members] - split.starts[:-1])[split.owners] + np.arange(len(split.labels))
            origins[name] = Origins([entries[i].label_file for i in members], sheet.lines[order[rows]])
            # Subfolders reuse stems, and several COCO files reuse ids.
            splits[name] = split if len(set(split.ids)) == len(split) else replace(split, ids=list(split.files))
            for file, count in Counter(split.files).items():
                if count > 1:
                    folder.report(file, None, f"is listed {count} times in the labels of '{name}'. Keep one entry.")
    for name, count in Counter(sheet.classes).items():
        if count > 1:
            folder.report(".", None, f"{count} classes are named '{name}'. Give each one name and one id.")
    if not (splits and sheet.classes) and not any(problem.broken for problem in folder.problems):
        folder.report(".", None, f"there are no labelled images, or no classes, in the format '{format}'.")
    seen = {*whole.files, *(problem.image for problem in folder.problems)}
    unused = [image for image in folder.images if image not in seen]
    for home, count in Counter(map(posixpath.dirname, unused)).items():
        folder.remark(home or ".", f"{count:,} of its images are in no split's labels, and are not used.")
    root = folder.root if folder.files else None
    return Reading(Dataset(format, sheet.classes, sheet.class_ids, splits), folder.problems, origins, root, unused)
