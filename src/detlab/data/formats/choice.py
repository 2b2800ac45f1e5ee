"""Tells which format a folder is in, and says what it found where that is unclear."""

import os
import posixpath
from collections import Counter
from dataclasses import replace
from types import ModuleType

from detlab.data.formats.folder import Folder, RawDataset
from detlab.data.sources.listing import IMAGE_SUFFIXES
from detlab.errors import InputError

_KNOWN_BY_SUFFIX = {
    **dict.fromkeys((".tfrecord", ".record"), "TensorFlow records"),
    **dict.fromkeys((".zip", ".tar", ".gz", ".7z", ".rar"), "archives, which must be unpacked"),
    **dict.fromkeys((".mp4", ".mov", ".avi", ".mkv"), "videos, whose frames must be saved as images"),
    **dict.fromkeys((".heic", ".dcm", ".gif", ".jp2", ".dng", ".exr"), "images of a type that detlab cannot read"),
    **dict.fromkeys((".yaml", ".yml"), "if one describes the dataset, name that file"),
    ".csv": "a table, as TensorFlow, RetinaNet and Open Images use",
    ".parquet": "a Hugging Face dataset",
    ".txt": "not where YOLO or VisDrone keep them; perhaps KITTI, DOTA or MOT",
}


def read_format(folder: Folder, formats: dict[str, ModuleType], format: str | None) -> tuple[str, RawDataset]:
    """Read the folder in this format, or else in the one that it holds. Problems are added to `folder`."""
    if format:
        return format, formats[format].read(folder)
    found = {name: file for name, module in formats.items() if (file := module.first_label_file(folder))}
    if not found:
        raise InputError(_no_format(folder, formats))
    first, *others = found
    raw = formats[first].read(folder)
    if not others:
        return first, raw
    holds = f"holds labels in {len(found)} formats: {', '.join(f'{name} ({file})' for name, file in found.items())}."
    if any(problem.broken and problem.split is None for problem in folder.problems):
        folder.report(".", None, f"{holds} It was read as {first}. Set data.format to read another.")
        return first, raw
    # A converted copy has lost ignored regions and crowds, so the first format wins unless it is only a stray file.
    if 2 * _labelled(raw) < len(folder.images):
        for name in others:
            trial = replace(folder, problems=[])
            if _labelled(other := formats[name].read(trial)) > 2 * _labelled(raw):
                first, raw, folder.problems = name, other, trial.problems
    folder.remark(".", f"{holds} It is read as {first}. Set data.format to read another.")
    return first, raw


def _labelled(raw: RawDataset) -> int:
    """How many images have labels; none without a training split."""
    has_train = any(entry.split == "train" for entry in raw.entries)
    return sum(entry.label_file is not None for entry in raw.entries) if has_train else 0


def _no_format(folder: Folder, formats: dict[str, ModuleType]) -> str:
    counts, examples = Counter[str](), dict[str, str]()
    for parent, folders, names in os.walk(folder.root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if (suffix := posixpath.splitext(name)[1].lower()) and suffix not in IMAGE_SUFFIXES:
                counts[suffix] += 1
                examples.setdefault(suffix, os.path.relpath(f"{parent}/{name}", folder.root))
    lines = [f"{folder.root} has {len(folder.images):,} images, but no labels in a known layout."]
    for suffix, count in counts.most_common(5):
        meaning = f": {_KNOWN_BY_SUFFIX[suffix]}" if suffix in _KNOWN_BY_SUFFIX else ""
        lines.append(f"Found {count:,} {suffix} file{'s' * (count > 1)}, such as {examples[suffix]}{meaning}.")
    return "\n".join([*lines, f"detlab reads {', '.join(module.LAYOUT for module in formats.values())}."])
