"""Reads a dataset to score on, outside a lab: as it is, with no curation."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detlab.data.formats import read_dataset
from detlab.data.problems import refuse
from detlab.data.record import Dataset
from detlab.errors import InputError


class GroundTruth(NamedTuple):
    dataset: Dataset
    split: str
    images: Path | None
    """Where the images' paths start; None for a COCO file that was read without them."""


def read_ground_truth(path: Path, split: str | None = None) -> GroundTruth:
    """Without `split`, it is the dataset's only split, or else `val`. Faults in other splits' images do not matter."""
    reading = read_dataset(path)
    splits = reading.dataset.splits
    split = split or (next(iter(splits)) if len(splits) == 1 else "val")
    others = {file for name in splits if name != split for file in splits[name].files}
    others -= set(splits[split].files if split in splits else ())
    home = reading.root or path.parent
    refuse([replace(fault, file=str(home / fault.file)) for fault in reading.problems if fault.image not in others])
    if split not in splits:
        raise InputError(f"{path} has no split '{split}'. Give --split one of: {', '.join(splits)}.")
    return GroundTruth(reading.dataset, split, reading.root)
