"""The one dataset record that training, scoring and deployment read. Arrays are columns, one row a box."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detlab.errors import refuse_newer
from detlab.files import replacing

FORMAT = 1
ANY_CLASS = -1
"""The label of an ignored region, which stands for every class."""
NO_CLASS = -2
"""The label of a box that is neither an object nor an ignored region in scoring: VisDrone's "others"."""


@dataclass(frozen=True, eq=False)
class Split:
    files: list[str]
    """POSIX paths from the images' root folder, in name order."""
    digests: list[str]
    """The content hash of each file; empty strings before curation."""
    ids: list[int | str]
    """What result files call each image: COCO's image id, else the file's stem."""
    sizes: NDArray[np.int64]
    """(images, 2): width and height, upright."""
    starts: NDArray[np.int64]
    """(images + 1,): image `i` has rows `starts[i]:starts[i + 1]`, in the order of its label file."""
    boxes: NDArray[np.float64]
    """(rows, 4): left, top, width, height in pixels."""
    labels: NDArray[np.int64]
    """(rows,): an index into the classes, ANY_CLASS or NO_CLASS."""
    ignored: NDArray[np.bool_]
    """(rows,): true for every row that is not an object to find: ignored regions, crowds and NO_CLASS."""
    areas: NDArray[np.float64]
    """(rows,): COCO's `area` where it is given, else width × height."""
    only_scored: NDArray[np.bool_] | None = None
    """(rows,): the ignored rows that are objects to find where the images are scored. Never stored.

    COCO's `ignore: 1` gives these, since `pycocotools` does not look at it.
    """

    def __len__(self) -> int:
        return len(self.files)

    def rows(self, image: int) -> slice:
        return slice(self.starts[image], self.starts[image + 1])

    @cached_property
    def owners(self) -> NDArray[np.int64]:
        """(rows,): the image that each row belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def counts(self, class_count: int) -> NDArray[np.int64]:
        """The objects of each class."""
        return np.bincount(self.labels[~self.ignored], minlength=class_count)

    def select(self, images: Sequence[int] | NDArray[np.int64], keep: NDArray[np.bool_] | None = None) -> "Split":
        """These images, in this order; with `keep`, only those of their rows."""
        images = np.asarray(images, np.int64)
        counts = np.diff(self.starts)[images]
        owners = np.repeat(np.arange(len(images)), counts)
        rows = np.arange(counts.sum()) + (self.starts[images] - (np.cumsum(counts) - counts))[owners]
        if keep is not None:
            rows, owners = rows[keep[rows]], owners[keep[rows]]
        return Split(
            files=[self.files[i] for i in images],
            digests=[self.digests[i] for i in images],
            ids=[self.ids[i] for i in images],
            sizes=self.sizes[images],
            starts=np.searchsorted(owners, np.arange(len(images) + 1)),
            boxes=self.boxes[rows],
            labels=self.labels[rows],
            ignored=self.ignored[rows],
            areas=self.areas[rows],
            only_scored=None if self.only_scored is None else self.only_scored[rows],
        )

    def followed_by(self, other: "Split") -> "Split":
        """For training, which reads no `only_scored`."""
        columns: dict[str, Any] = {key: np.concatenate([getattr(self, key), getattr(other, key)]) for key in _ARRAYS}
        columns["starts"] = np.concatenate([self.starts, self.starts[-1] + other.starts[1:]])
        return Split(**{key: getattr(self, key) + getattr(other, key) for key in _LISTS}, **columns)

    def as_ground_truth(self) -> "Split":
        """These images as they are scored."""
        if self.only_scored is None:
            return self
        return replace(self, ignored=self.ignored & ~self.only_scored, only_scored=None)


_LISTS = ("files", "digests", "ids")
_ARRAYS = tuple(field.name for field in fields(Split) if field.name not in (*_LISTS, "only_scored"))


@dataclass(frozen=True, eq=False)
class Dataset:
    format: str
    """The format that it was read from, such as `visdrone`; for several sources perhaps `yolo+voc`."""
    classes: list[str]
    class_ids: list[int]
    """What result files call each class: the source's own category ids."""
    splits: dict[str, Split]
    """`train`, `val` and, where there is one, `test`."""

    def save(self, path: Path) -> None:
        """The same dataset always gives the same bytes, so the file's hash is the dataset's fingerprint."""
        header = {
            "version": FORMAT,
            "format": self.format,
            "classes": self.classes,
            "class_ids": self.class_ids,
            "splits": {name: {key: getattr(split, key) for key in _LISTS} for name, split in self.splits.items()},
        }
        arrays = {f"{name}.{key}": getattr(split, key) for name, split in self.splits.items() for key in _ARRAYS}
        with replacing(path) as draft:
            np.savez(draft, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Dataset":
        with np.load(path) as archive:
            header = json.loads(archive["header"].tobytes())
            refuse_newer(header["version"], FORMAT, path)
            splits = {
                name: Split(**lists, **{key: archive[f"{name}.{key}"] for key in _ARRAYS})
                for name, lists in header["splits"].items()
            }
        return cls(header["format"], header["classes"], header["class_ids"], splits)


@dataclass(frozen=True, eq=False)
class Detections:
    """A detector's boxes on the images of one split."""

    images: NDArray[np.int64]
    """(rows,): an index into the split."""
    boxes: NDArray[np.float64]
    """(rows, 4): left, top, width, height in the original image's pixels."""
    scores: NDArray[np.float64]
    labels: NDArray[np.int64]

    @classmethod
    def gather(cls, found: Sequence[NDArray[np.floating]]) -> "Detections":
        """From one (n, 6) array for each image: x1, y1, x2, y2, confidence, class."""
        rows = np.concatenate([np.empty((0, 6)), *found], dtype=np.float64)
        images = np.repeat(np.arange(len(found)), [len(boxes) for boxes in found])
        return cls(
            images, np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]]), rows[:, 4], rows[:, 5].astype(np.int64)
        )
