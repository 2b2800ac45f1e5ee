"""COCO JSON: the official layout, and those that Roboflow, CVAT and Label Studio export."""

import codecs
import math
import mmap
import posixpath
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import numpy as np

from detlab.data import limits
from detlab.data.formats.folder import Box, Folder, ImageEntry, RawDataset, rotated, size_fault

LAYOUT = "COCO (a JSON file for each split)"
# The official archive has these beside its boxes, over the same images.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_NOT_JSON = re.compile(rb'("(?:[^"\\]|\\.)*")|(NaN|-?Infinity)')
_YES = (1, "1", "true", "True")
Side = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str | None = None
    width: Side | None = None
    height: Side | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: object = None
    attributes: object = None


class _Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: object = None


class _Document(msgspec.Struct):
    """Items are decoded one by one, so that a wrong one does not hide the rest."""

    images: list[msgspec.Raw]
    annotations: list[msgspec.Raw]
    categories: list[msgspec.Raw]


def _label_files(folder: Folder) -> list[str]:
    found = []
    for file in folder.files:
        if not file.lower().endswith(".json") or not (path := folder.root / file).is_file():
            continue
        # Taken by its name, a damaged file is reported; by its content alone, its split would vanish.
        if re.match(r"instances|_?annotations", posixpath.basename(file)):
            found.append(file)
            continue
        if not path.stat().st_size:
            continue
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            has_keys = content.find(b'"images"') >= 0 or content.find(b'"annotations"') >= 0
        if has_keys:
            found.append(file)
    return [file for file in found if not posixpath.basename(file).startswith(_OTHER_TASKS)] or found


def first_label_file(folder: Folder) -> str | None:
    return next(iter(_label_files(folder)), None)


def read(folder: Folder) -> RawDataset:
    reader = _Reader(folder, has_images=True)
    for file, split in folder.sort_into_splits(_label_files(folder)).items():
        reader.add(file, split)
    return reader.finish()


def read_alone(folder: Folder, file: str, split: str) -> RawDataset:
    """One file, taking its word for the images."""
    reader = _Reader(folder, has_images=False)
    reader.add(file, split)
    return reader.finish()


@dataclass
class _Reader:
    folder: Folder
    has_images: bool
    categories: dict[int, _Category] = field(default_factory=dict)
    entries: list[ImageEntry] = field(default_factory=list)
    values: array = field(default_factory=lambda: array("d"))
    """For each box: left, top, width, height, its area or NaN, whether it is a crowd, and whether it has `ignore`."""
    category_ids: list[int] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)

    def add(self, file: str, split: str) -> None:
        content = (self.folder.root / file).read_bytes().removeprefix(codecs.BOM_UTF8)
        if b"NaN" in content or b"Infinity" in content:
            # Python writes these although JSON has no such words. Quoted, they reach the check on each box.
            content = _NOT_JSON.sub(lambda found: found[1] or b'"%s"' % found[2], content)
        try:
            document = msgspec.json.decode(content, type=_Document)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            byte = re.search(r"\(byte (\d+)\)", str(error))
            line = content.count(b"\n", 0, int(byte[1])) + 1 if byte else None
            is_list = content[:100].lstrip().startswith(b"[")
            hint = " It may be Create ML's or Label Studio's own JSON: export the labels as COCO." if is_list else ""
            self.folder.report(file, line, f"this is not COCO's JSON, in UTF-8: {error}.{hint}")
            return
        known = set()
        for _, line, category in self._items(file, content, "categories", document.categories, _Category):
            known.add(category.id)
            self._add_category(file, line, category)
        owners = self._add_images(file, split, self._items(file, content, "images", document.images, _Image))
        for index, line, box in self._items(file, content, "annotations", document.annotations, _Annotation):
            owner = owners.get(str(box.image_id), -1)
            if owner is None:
                continue
            if owner < 0:
                fault = f"no image has the id {box.image_id!r}. Add it to `images` or remove the box."
            elif box.category_id not in known:
                fault = f"unknown category {box.category_id}. Add it to `categories` or remove the box."
            elif not sum(map(abs, box.bbox)) + abs(box.area or 0) ** 0.5 <= limits.COORDINATE:
                fault = "a value is NaN, infinite or far too large. Correct or remove the box."
            else:
                place = _enclosing(box) if box.attributes else box.bbox
                area = math.nan if box.area is None else box.area
                self.values.extend((*place, area, bool(box.iscrowd), box.ignore in _YES))
                self.category_ids.append(box.category_id)
                self.owners.append(owner)
                self.lines.append(line)
                continue
            entry = self.entries[owner] if owner >= 0 else ImageEntry(split, str(box.image_id), "", (0, 0), file)
            self.folder.report(file, line, f"annotations[{index}]: {fault}", entry)

    def _items[Item](
        self, file: str, content: bytes, key: str, raws: list[msgspec.Raw], kind: type[Item]
    ) -> Iterator[tuple[int, int, Item]]:
        """Each sound item, with its index and line."""
        decode = msgspec.json.Decoder(kind, strict=False).decode
        has_lines = content.find(b"\n", 0, -1) >= 0
        line, start, end = 1, 0, max(0, content.find(b'"%s"' % key.encode()))
        for index, raw in enumerate(raws):
            if has_lines and (found := content.find(raw, end)) >= 0:
                line += content.count(b"\n", start, found)
                start, end = found, found + len(raw)
            try:
                yield index, line, decode(raw)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                self.folder.report(file, line, f"{key}[{index}]: {error}.")

    def _add_category(self, file: str, line: int, category: _Category) -> None:
        if (first := self.categories.setdefault(category.id, category)).name != category.name:
            message = f"category {category.id} is '{category.name}' here but '{first.name}' elsewhere."
            self.folder.report(file, line, f"{message} Give each class one id in every file.")

    def _add_images(self, file: str, split: str, images: Iterator[tuple[int, int, _Image]]) -> dict[str, int | None]:
        """Where each image id is among the entries; None for an image that has been reported."""
        owners: dict[str, int | None] = {}
        for index, line, image in images:
            if str(image.id) in owners:
                self.folder.report(file, line, f"images[{index}]: the id {image.id!r} is used twice.")
                continue
            owners[str(image.id)] = None
            name, stated = image.file_name or str(image.id), (image.width or 0, image.height or 0)
            entry = ImageEntry(split, name, image.id, stated, file)
            fault: str | None = None
            if self.has_images:
                path, fault = self.folder.find_image(name, file, split)
                if path:
                    if not (size := self.folder.size(path, split)):
                        continue
                    entry = ImageEntry(split, path, image.id, size, file)
                    fault = size_fault(entry, stated)
            if fault:
                self.folder.report(file, line, f"images[{index}]: {fault}", entry)
            else:
                owners[str(image.id)] = len(self.entries)
                self.entries.append(entry)
        return owners

    def finish(self) -> RawDataset:
        used = set(self.category_ids)
        parents = {str(category.supercategory) for category in self.categories.values()}
        # Roboflow lists the project itself as a category, above the real ones.
        names = {
            key: str(category.name)
            for key, category in sorted(self.categories.items())
            if key in used or category.supercategory != "none" or category.name not in parents
        }
        label_of = {key: label for label, key in enumerate(names)}
        table = np.frombuffer(self.values, np.float64).reshape(-1, 7)
        boxes, areas, crowds, marked = table[:, :4], table[:, 4], table[:, 5] > 0, table[:, 6] > 0
        return RawDataset(
            classes=list(names.values()),
            class_ids=list(names),
            entries=self.entries,
            owners=np.array(self.owners, np.int64),
            lines=np.array(self.lines, np.int64),
            boxes=boxes,
            labels=np.array([label_of[key] for key in self.category_ids], np.int64),
            ignored=crowds | marked,
            areas=np.where(np.isnan(areas), boxes[:, 2] * boxes[:, 3], areas),
            only_scored=marked & ~crowds if marked.any() else None,
        )


def _enclosing(box: _Annotation) -> Box:
    """CVAT writes a rotated box as it was before it was turned, with the angle beside it."""
    degrees = box.attributes.get("rotation") if isinstance(box.attributes, dict) else None
    return rotated(box.bbox, degrees) if isinstance(degrees, int | float) and abs(degrees) < 1e6 else box.bbox
