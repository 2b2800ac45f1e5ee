"""Every problem of a dataset at once, each at its file and line; and what curation would do with the dataset."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from detlab.data.curation import boxes
from detlab.data.curation.data_card import Finding
from detlab.data.curation.intake import take_in
from detlab.data.curation.rules import curate
from detlab.data.curation.signatures import Signatures, read_signatures
from detlab.data.formats import Reading, read_dataset
from detlab.data.formats.folder import ReadOptions
from detlab.data.problems import Problem
from detlab.data.record import Dataset
from detlab.data.sources.manifest import hash_files
from detlab.errors import InputError
from detlab.study.data import DataSettings


@dataclass(frozen=True)
class Inspection:
    dataset: Dataset
    """As it was read."""
    problems: list[Problem]
    """Of single files: notes first, then errors."""
    refusal: str | None = None
    """Why curation would stop although no file is broken."""
    curated: Dataset | None = None
    findings: list[Finding] = field(default_factory=list)


def inspect(path: Path, data: DataSettings | None = None, decode: bool = True) -> Inspection:
    """Read the dataset at `path` and run curation's own code on it, under `data`, writing nothing.

    Without `decode`, only the images' headers are read, so damaged pixels and copies are not found.

        >>> inspect(Path("coco128")).refusal
        'no object is left to train on. Exact copies of val images: 128 dropped. …'
    """
    data = data or DataSettings()
    reading = read_dataset(path, data.format, options=ReadOptions(data.extra_columns))
    dataset, root = reading.dataset, reading.root
    signatures: Signatures = read_signatures(root, dataset) if decode and root else ({}, [])
    problems = [*reading.problems, *(_box_problems(reading) if dataset.classes else ()), *signatures[1]]
    problems.sort(key=lambda problem: (problem.broken, problem.file, problem.line or 0))
    if root is None or any(problem.broken for problem in problems):
        return Inspection(dataset, problems)
    files = [file for split in dataset.splits.values() for file in split.files]
    digests = hash_files(root, files) if decode else dict(zip(files, files, strict=True))
    try:
        intake = take_in(reading, digests, data, lambda _: signatures)
        curated, findings = curate(intake, set(), data)
    except InputError as error:
        return Inspection(dataset, problems, str(error))
    return Inspection(dataset, problems, None, curated, intake.findings + findings)


def _box_problems(reading: Reading) -> Iterator[Problem]:
    for name, split in reading.dataset.splits.items():
        origins = reading.origins[name]
        # One file may label every image, often on a single line.
        is_shared = reading.dataset.format == "coco" or len(set(origins.files) - {None}) == 1 < len(split)
        for fault, marked in boxes.find_faults(split).items():
            outcome = f"It is {fault.action} for training." if name == "train" else f"It stays in the {name} labels."
            for row in np.flatnonzero(marked).tolist():
                image = split.owners[row]
                subject = f"in {split.files[image]}, " if is_shared else ""
                message = f"{subject}{boxes.describe(fault, split, row, reading.dataset.classes)} {outcome}"
                yield Problem(str(origins.files[image]), int(origins.lines[row]) or None, message, broken=False)
