"""The part of a dataset that decides weights: the training images in order, their labels, and the classes."""

import hashlib
from pathlib import Path

from detlab.data.record import Dataset, Split
from detlab.files import value_digest, write_json

FINGERPRINT = "training.json"
"""Beside the record. Trainings depend on this file, so other splits can change without them."""
BY_TEACHER = "by-teacher"
"""In a listing, in place of the hash of an image's labels."""


def fingerprint(dataset: Dataset) -> str:
    split, labels = dataset.splits["train"], hashlib.sha256()
    for column in (split.sizes, split.starts, split.boxes, split.labels, split.ignored):
        labels.update(column.tobytes())
    return value_digest([dataset.classes, dataset.class_ids, split.digests, labels.hexdigest()])


def write_fingerprint(dataset: Dataset, folder: Path) -> None:
    write_json(folder / FINGERPRINT, fingerprint(dataset))


def listing(dataset: Dataset) -> dict[str, str]:
    """For each training image's content hash, a short hash of its labels."""
    split, found = dataset.splits["train"], {}
    for image, digest in enumerate(split.digests):
        rows = split.rows(image)
        labels = b"".join(column[rows].tobytes() for column in (split.boxes, split.labels, split.ignored))
        found[digest] = hashlib.sha256(labels).hexdigest()[:12]
    return found


def write_listing(dataset: Dataset, path: Path, unlabelled: Split | None = None) -> None:
    images = listing(dataset) | dict.fromkeys(unlabelled.digests if unlabelled else (), BY_TEACHER)
    path.write_text("".join(f"{image} {labels}\n" for image, labels in images.items()))


def read_listing(path: Path) -> dict[str, str]:
    return {image: labels for image, _, labels in (line.partition(" ") for line in path.read_text().splitlines())}
