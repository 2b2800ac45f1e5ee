"""Every problem of a dataset at once, each at its file and line."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from detlab.data.curation import boxes
from detlab.data.curation.near_duplicates import survey
from detlab.data.formats import Reading, read_dataset
from detlab.data.problems import Problem
from detlab.data.record import Dataset


def inspect(path: Path, format: str | None = None, decode: bool = True) -> tuple[Dataset, list[Problem]]:
    reading = read_dataset(path, format)
    problems = [*reading.problems, *(_box_problems(reading) if reading.dataset.classes else ())]
    if decode and reading.root:
        problems += survey(reading.root, reading.dataset)[1]
    return reading.dataset, sorted(problems, key=lambda problem: (problem.broken, problem.file, problem.line or 0))


def _box_problems(reading: Reading) -> Iterator[Problem]:
    for name, split in reading.dataset.splits.items():
        origins = reading.origins[name]
        for fault, marked in boxes.find_faults(split).items():
            outcome = f"It is {fault.action} for training." if name == "train" else f"It stays in the {name} truth."
            for row in np.flatnonzero(marked).tolist():
                image = split.owners[row]
                # One COCO file labels every image, often on a single line.
                subject = f"in {split.files[image]}, " if reading.dataset.format == "coco" else ""
                message = f"{subject}{boxes.describe(fault, split, row, reading.dataset.classes)} {outcome}"
                yield Problem(str(origins.files[image]), int(origins.lines[row]), message, broken=False)
