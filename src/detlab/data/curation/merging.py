"""Several datasets as one, with their classes merged by name; and renaming, joining and dropping classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from detlab.data.classes import match_classes
from detlab.data.naming import SPLITS
from detlab.data.record import Dataset, Split
from detlab.errors import InputError, nearest


def map_classes(dataset: Dataset, mapping: Mapping[str, str | None], key: str) -> Dataset:
    """Give classes new names, or drop those mapped to None with their boxes. `key` names the setting in a message.

    Classes that end with one name are joined, in the place and with the id of the first.

        >>> map_classes(birds, {"crow": "bird", "kite": "bird", "plane": None}, "data.class_map").classes
        ['bird']
    """
    if not mapping:
        return dataset
    found = match_classes(list(mapping), dataset.classes)
    for name in found.only_source:
        raise InputError(f"{key}: the data has no class '{name}'. {nearest(name, dataset.classes)}")
    renamed = dict(zip(found.indices, mapping.values(), strict=True))
    kept = [name for label, name in enumerate(dataset.classes) if label not in renamed]
    spelling = {
        new: next((kept[i] for _, i in match_classes([new], kept).pairs), new) for new in mapping.values() if new
    }
    names = [
        spelling.get(renamed[label] or "") if label in renamed else old for label, old in enumerate(dataset.classes)
    ]
    if not (classes := list(dict.fromkeys(name for name in names if name is not None))):
        raise InputError(f"{key} drops every class. Keep one at least.")
    labels = [None if name is None else classes.index(name) for name in names]
    splits = {name: relabel(split, labels) for name, split in dataset.splits.items()}
    return Dataset(dataset.format, classes, [dataset.class_ids[names.index(name)] for name in classes], splits)


def relabel(split: Split, labels: Sequence[int | None]) -> Split:
    """`labels` has the new label of each class, or None to drop its rows. Rows with no class stay."""
    table = np.array([-1 if label is None else label for label in labels], np.int64)
    new = np.where(split.labels < 0, split.labels, table[split.labels.clip(0)])
    return replace(split, labels=new).select(np.arange(len(split)), (split.labels < 0) | (new >= 0))


def merge(datasets: Mapping[str, Dataset]) -> Dataset:
    """Each dataset comes after the prefix that its files' names get. The first keeps its classes' order and ids."""
    first, *others = datasets.values()
    if not others:
        return first
    classes, class_ids = list(first.classes), list(first.class_ids)
    parts: dict[str, list[Split]] = {name: [] for name in SPLITS}
    for prefix, dataset in datasets.items():
        for name in match_classes(dataset.classes, classes).only_source:
            classes.append(name)
            class_ids.append(max(class_ids) + 1)
        labels = match_classes(dataset.classes, classes).indices
        for name, split in dataset.splits.items():
            parts[name].append(replace(relabel(split, labels), files=[prefix + file for file in split.files]))
    # The format chooses the scoring protocol, so sources that only add training images do not change it.
    scored = [dataset for dataset in datasets.values() if dataset.splits.keys() - {"train"}] or datasets.values()
    format = "+".join(dict.fromkeys(dataset.format for dataset in scored))
    return Dataset(format, classes, class_ids, {name: _joined(splits) for name, splits in parts.items() if splits})


def _joined(splits: Sequence[Split]) -> Split:
    files, ids = [file for split in splits for file in split.files], [id for split in splits for id in split.ids]
    columns = ("sizes", "boxes", "labels", "ignored", "areas")
    marks = [np.zeros_like(split.ignored) if split.only_scored is None else split.only_scored for split in splits]
    whole = Split(
        files=files,
        digests=[digest for split in splits for digest in split.digests],
        ids=ids if len(set(map(str, ids))) == len(ids) else list(files),
        starts=np.cumsum(np.concatenate([[0], *(np.diff(split.starts) for split in splits)])),
        only_scored=np.concatenate(marks),
        **{column: np.concatenate([getattr(split, column) for split in splits]) for column in columns},
    )
    return whole.select(sorted(range(len(files)), key=files.__getitem__))
