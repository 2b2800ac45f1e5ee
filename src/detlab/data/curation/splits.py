"""Seeded choices. Each depends only on one image's own name, so that new images never move the old ones."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from detlab.data.naming import comparable, flight_of, stem
from detlab.data.record import Dataset, Split
from detlab.errors import InputError, nearest
from detlab.study.data import DataSettings, SubsetSettings


def _draws(names: Sequence[str], purpose: str, seed: int) -> NDArray[np.float64]:
    """A number in [0, 1) for each name."""
    digests = (hashlib.sha256(f"{purpose} {seed} {comparable(name)}".encode()).digest() for name in names)
    return np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])


def with_validation(dataset: Dataset, data: DataSettings) -> Dataset:
    """Moves whole flights of the training split into a new validation split."""
    whole = dataset.splits["train"]
    groups = [flight_of(file, data.flight) or stem(file) for file in whole.files]

    def chosen(seed: int) -> NDArray[np.bool_]:
        return _draws(groups, "split", seed) < data.split.share

    if len(set(groups)) == 1:
        raise InputError(
            f"the data has no validation split, and none can be made: all its images are from '{groups[0]}'. Add "
            "another flight or a validation folder. To split frame by frame, which makes scores too high, set "
            "data.flight to '(.+)'."
        )
    if not 0 < (held := chosen(data.split.seed)).sum() < len(whole):
        seeds = (seed for seed in range(1000) if 0 < chosen(seed).sum() < len(whole))
        fix = "".join(f", or set data.split.seed to {seed}" for seed in itertools.islice(seeds, 1))
        raise InputError(f"data.split: every flight and lone image fell on one side. Change data.split.share{fix}.")
    made = {"train": whole.select(np.flatnonzero(~held)), "val": whole.select(np.flatnonzero(held)).as_ground_truth()}
    return replace(dataset, splits=made | {name: split for name, split in dataset.splits.items() if name not in made})


def subset(dataset: Dataset, settings: SubsetSettings) -> Dataset:
    if settings.classes:
        dataset = _with_classes(dataset, settings.classes)
    wanted = {"train": settings.images, "val": settings.val_images}
    splits = {name: _sample(split, wanted.get(name), settings.seed) for name, split in dataset.splits.items()}
    return replace(dataset, splits=splits)


def _sample(split: Split, count: int | None, seed: int) -> Split:
    if count is None:
        return split
    draws = _draws([stem(file) for file in split.files], "subset", seed)
    return split.select(np.sort(np.argsort(draws, kind="stable")[:count]))


def _with_classes(dataset: Dataset, names: list[str]) -> Dataset:
    for name in names:
        if name not in dataset.classes:
            raise InputError(f"data.subset.classes: the data has no class '{name}'. {nearest(name, dataset.classes)}")
    kept = [label for label, name in enumerate(dataset.classes) if name in names]
    splits = {}
    for name, split in dataset.splits.items():
        wanted = np.isin(split.labels, kept)
        images = np.unique(split.owners[wanted & ~split.ignored]) if name == "train" else np.arange(len(split))
        part = split.select(images, wanted | (split.labels < 0))
        splits[name] = replace(part, labels=np.where(part.labels < 0, part.labels, np.searchsorted(kept, part.labels)))
    return Dataset(dataset.format, [dataset.classes[i] for i in kept], [dataset.class_ids[i] for i in kept], splits)
