"""A dataset in FiftyOne, as it was before curation, with a tag and a saved view for each finding.

Import this only inside `database.connected`.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import fiftyone as fo
import numpy as np
from bson import ObjectId
from fiftyone.core.odm import insert_documents
from numpy.typing import NDArray

from detlab.data.curation import boxes
from detlab.data.curation.data_card import Finding
from detlab.data.naming import flight_of
from detlab.data.record import Dataset, Split

EXCLUDE = "exclude"
_COLOURS = {"truth": "#22cc55", "ignored": "#999999"}
_OTHER_COLOURS = ["#ff4d4d", "#ff9f1a", "#ff5cd6", "#b366ff"]
"""For predictions, which must not look like the ground truth."""
_FIELDS = {
    "file": fo.StringField,
    "split": fo.StringField,
    "digest": fo.StringField,
    "flight": fo.StringField,
    "objects": fo.IntField,
}


def detections(
    places: NDArray[np.float64], size: NDArray[np.int64], names: Sequence[str], extras: Iterable[dict[str, Any]]
) -> dict[str, Any]:
    """A `Detections` field as FiftyOne stores it. Building its objects first would take many times as long."""
    rows = zip((places / np.tile(size, 2)).tolist(), names, extras, strict=True)
    members = [
        {"_id": ObjectId(), "_cls": "Detection", "attributes": {}, "tags": [], "label": name, "bounding_box": box} | own
        for box, name, own in rows
    ]
    return {"_cls": "Detections", "detections": members}


class Catalogue:
    def __init__(self, samples: fo.Dataset) -> None:
        self.samples = samples

    @classmethod
    def build(cls, name: str, dataset: Dataset, root: Path, flight: str | None) -> Self:
        samples = fo.Dataset(name, persistent=True, overwrite=True)
        samples.media_type = "image"
        for field, kind in _FIELDS.items():
            samples.add_sample_field(field, kind)
        for field in _COLOURS:
            samples.add_sample_field(field, fo.EmbeddedDocumentField, embedded_doc_type=fo.Detections)
        samples.default_classes = dataset.classes
        colours = [{"path": field, "fieldColor": colour} for field, colour in _COLOURS.items()]
        samples.app_config.color_scheme = fo.ColorScheme(color_pool=_OTHER_COLOURS, fields=colours)
        samples.save()
        now = datetime.now(UTC)
        shared = {"_dataset_id": samples._doc.id, "_media_type": "image", "created_at": now, "last_modified_at": now}
        for split_name, split in dataset.splits.items():
            documents = _documents(split_name, split, dataset.classes, root.absolute(), flight)
            insert_documents((shared | document for document in documents), samples._sample_collection, progress=False)
        return cls(samples)

    @classmethod
    def reopen(cls, name: str, key: str) -> Self | None:
        """The catalogue that was completed with this key, if the database still has it."""
        if fo.dataset_exists(name) and (samples := fo.load_dataset(name, reload=True)).info.get("key") == key:
            return cls(samples)
        return None

    def seal(self, findings: Sequence[Finding], key: str) -> None:
        """Save a view for each finding, and mark the catalogue as complete."""
        box_kinds = {fault.kind for fault in boxes.FAULTS}
        for kind, title in {finding.kind: finding.title for finding in findings}.items():
            view = self.samples.match_tags(kind)
            if view.count():
                self.samples.save_view(title, view.select_labels(tags=kind) if kind in box_kinds else view)
        self.samples.save_view("Tagged to exclude", self.samples.match_tags(EXCLUDE))
        self.samples.info = {"key": key}

    def tag(self, finding: Finding) -> None:
        view = self.remaining(finding.split) if finding.split else self.samples
        view.select_by("file", finding.images).tag_samples(finding.kind)

    def remaining(self, split: str) -> fo.DatasetView:
        """The images of a split."""
        return self.samples.match({"split": split})


def _documents(name: str, split: Split, classes: list[str], root: Path, flight: str | None) -> Iterator[dict[str, Any]]:
    faults = {int(row): fault.kind for fault, rows in boxes.find_faults(split).items() for row in np.flatnonzero(rows)}
    shuffle = np.random.default_rng(0)

    def field(rows: NDArray[np.int64], size: NDArray[np.int64]) -> dict[str, Any]:
        names = [boxes.label_name(label, classes) for label in split.labels[rows].tolist()]
        extras = (
            {"iscrowd": int(crowd), "tags": [faults[row]] if row in faults else []}
            for row, crowd in zip(rows.tolist(), split.ignored[rows].tolist(), strict=True)
        )
        return detections(split.boxes[rows], size, names, extras)

    for image, (file, size) in enumerate(zip(split.files, split.sizes, strict=True)):
        rows = np.arange(split.starts[image], split.starts[image + 1])
        classless = split.labels[rows] < 0
        yield {
            "filepath": str(root / file),
            "tags": [name],
            "metadata": {"_cls": "ImageMetadata", "width": int(size[0]), "height": int(size[1])},
            "_rand": shuffle.uniform(0.999, 1),
            "file": file,
            "split": name,
            "digest": split.digests[image],
            "flight": flight_of(file, flight),
            "objects": int((~split.ignored[rows]).sum()),
            "truth": field(rows[~classless], size),
            "ignored": field(rows[classless], size),
        }
