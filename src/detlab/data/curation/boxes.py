"""Boxes that can be read but should not be taught as they are."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from detlab.data.curation.data_card import Action, Counts
from detlab.data.record import ANY_CLASS, NO_CLASS, Split

_SLACK = 0.02
"""Pixels by which rounding alone can push a box over the edge."""


@dataclass(frozen=True)
class Fault:
    kind: str
    title: str
    phrase: str
    action: Action
    """What curation does in the training split."""


EMPTY = Fault("empty-box", "Boxes with no area", "is empty: it has no area", "dropped")
OUTSIDE = Fault("outside-box", "Boxes outside their image", "lies outside its image", "dropped")
REPEATED = Fault("repeated-box", "Repeated boxes", "is a repeat of an earlier box", "dropped")
OVERHANGING = Fault("overhanging-box", "Boxes over the image's edge", "reaches over the image's edge", "clipped")
FAULTS = (EMPTY, OUTSIDE, REPEATED, OVERHANGING)


def _clipped(split: Split) -> NDArray[np.float64]:
    # A COCO file that is read without its images need not give their sizes.
    sizes, near = np.where(split.sizes > 0, split.sizes, np.inf)[split.owners], split.boxes[:, :2]
    far = near + split.boxes[:, 2:]
    over = ((near < -_SLACK) | (far > sizes + _SLACK)).any(axis=1, keepdims=True)
    return np.where(over, np.hstack([near.clip(0, sizes), far.clip(0, sizes) - near.clip(0, sizes)]), split.boxes)


def find_faults(split: Split) -> dict[Fault, NDArray[np.bool_]]:
    """The rows with each fault. No row has two."""
    clipped = _clipped(split)
    empty = (split.boxes[:, 2:] <= 0).any(axis=1)
    gone = empty | (clipped[:, 2:] <= 0).any(axis=1)
    keys = np.column_stack([clipped, split.labels, split.ignored, split.owners])
    order = np.lexsort(keys.T)
    repeated = np.zeros(len(keys), np.bool_)
    repeated[order[1:]] = ~np.diff(keys[order], axis=0).any(axis=1)
    overhanging = (clipped != split.boxes).any(axis=1) & ~gone & ~repeated
    return {EMPTY: empty, OUTSIDE: gone & ~empty, REPEATED: repeated & ~gone, OVERHANGING: overhanging}


def fix(split: Split) -> Split:
    faults, clipped = find_faults(split), _clipped(split)
    areas = np.where(faults[OVERHANGING], np.minimum(split.areas, clipped[:, 2] * clipped[:, 3]), split.areas)
    dropped = np.any([rows for fault, rows in faults.items() if fault.action == "dropped"], axis=0)
    return replace(split, boxes=clipped, areas=areas).select(np.arange(len(split)), ~dropped)


def label_name(label: int, classes: list[str]) -> str:
    return {ANY_CLASS: "ignored region", NO_CLASS: "others"}.get(label) or classes[label]


def describe(fault: Fault, split: Split, row: int, classes: list[str]) -> str:
    place = ", ".join(f"{value:g}" for value in split.boxes[row])
    return f"the {label_name(int(split.labels[row]), classes)} box at [{place}] {fault.phrase}."


def count(split: Split) -> Counts:
    others = int((split.labels == NO_CLASS).sum())
    ignored = int(split.ignored.sum())
    return Counts(images=len(split), boxes=len(split.labels) - ignored, ignored_regions=ignored - others, others=others)
