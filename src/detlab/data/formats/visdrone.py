"""VisDrone: for each split, a folder with `images/` and `annotations/`."""

import posixpath

import numpy as np

from detlab.data.formats.folder import Folder, RawDataset
from detlab.data.formats.rows import Rows, pair, report_strays
from detlab.data.naming import comparable, stem
from detlab.data.record import ANY_CLASS, NO_CLASS

LAYOUT = "VisDrone (images/ beside annotations/)"
CLASSES = ["pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor"]
IGNORED_REGION, OTHERS = 0, 11
COLUMNS = ("left", "top", "width", "height", "score", "category", "truncation", "occlusion")


def _annotation_folders(folder: Folder) -> dict[str, str]:
    """Each split's folder, and the folder of its annotations."""
    parents = sorted({posixpath.dirname(file) for file in folder.texts.values()})
    return {posixpath.dirname(path): path for path in parents if posixpath.basename(path).lower() == "annotations"}


def first_label_file(folder: Folder) -> str | None:
    """A COCO folder can have a README.txt among its annotations, so one must label an image."""
    annotations = _annotation_folders(folder)
    return next(filter(None, (_label_of(folder, annotations, image) for image in folder.images if annotations)), None)


def _home(image: str) -> str | None:
    home, name = posixpath.split(posixpath.dirname(image))
    return home if name.lower() == "images" else None


def _label_of(folder: Folder, annotations: dict[str, str], image: str) -> str | None:
    if (home := _home(image)) is None or home not in annotations:
        return None
    return folder.texts.get(comparable(f"{annotations[home]}/{stem(image)}"))


def read(folder: Folder) -> RawDataset:
    annotations = _annotation_folders(folder)
    splits = folder.sort_into_splits(list(annotations))
    homes = {image: home for image in folder.images if (home := _home(image)) is not None and home in splits}
    labels = {image: _label_of(folder, annotations, image) for image in homes}
    entries = pair(folder, ((splits[home], image) for image, home in homes.items()), labels.get)
    report_strays(folder, {annotations[home]: split for home, split in splits.items()}, set(labels.values()))

    rows = Rows.read(folder, entries)
    rows = rows.without(
        rows.widths != len(COLUMNS),
        lambda row: f"the row has {len(row)} values, where VisDrone has {len(COLUMNS)}: {','.join(COLUMNS)}.",
    )
    rows = rows.without(
        ~np.isin(rows.column(5), np.arange(OTHERS + 1)),
        lambda row: f"unknown category {row[5]:g}. VisDrone's are {IGNORED_REGION} to {OTHERS}.",
    )
    rows = rows.without(
        ~np.isin(rows.column(4), (0, 1)),
        lambda row: f"the score is {row[4]:g}, as in a detector's results. In ground truth it is 0 or 1.",
    )
    boxes = np.stack([rows.column(index) for index in range(4)], axis=1)
    category = rows.column(5).astype(np.int64)
    label = np.select(
        [category == IGNORED_REGION, (category == OTHERS) | (rows.column(4) == 0)], [ANY_CLASS, NO_CLASS], category - 1
    )
    ids = list(range(1, len(CLASSES) + 1))
    return RawDataset(
        CLASSES, ids, entries, rows.owners, rows.lines, boxes, label, label < 0, boxes[:, 2] * boxes[:, 3]
    )
