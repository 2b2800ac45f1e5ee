"""What the formats that name each object's class have in common: VOC, CVAT and LabelMe."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from xml.etree import ElementTree

import numpy as np

from detlab.data import limits
from detlab.data.formats.folder import NO_LABEL_FILE, Box, Folder, ImageEntry, RawDataset, size_fault
from detlab.data.naming import comparable, split_of, stem

_XML_START = 2048


@dataclass(frozen=True, slots=True)
class Shape:
    name: str
    box: Box
    ignored: bool = False


@dataclass(slots=True)
class LabelledImage:
    image: str
    label_file: str | None
    stated_size: tuple[int, int] = (0, 0)
    shapes: list[Shape] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """What is wrong with its labels. They are reported only if the image belongs to a split."""


def enclosing(xs: Sequence[float], ys: Sequence[float]) -> Box:
    """The box around these points. Raises `ValueError` for points that no image has."""
    if not xs or not sum(map(abs, xs)) + sum(map(abs, ys)) <= limits.COORDINATE:
        raise ValueError("a coordinate is missing, NaN, infinite or far too large")
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def number(text: str | None, name: str) -> float:
    try:
        if math.isfinite(value := float(text or "")):
            return value
    except ValueError:
        pass
    raise ValueError(f"`{name}` is {'missing' if text is None else repr(text)}, where a number is needed")


def stated_size(width: str | None, height: str | None) -> tuple[int, int]:
    """Zeros where the labels do not say."""
    try:
        return round(number(width, "width")), round(number(height, "height"))
    except ValueError:
        return 0, 0


def xml_files(folder: Folder) -> list[str]:
    return [file for file in folder.files if file.lower().endswith(".xml")]


def root_tag(folder: Folder, file: str) -> str | None:
    """The name of an XML file's outermost element, from its first bytes."""
    parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser(["start"])
    try:
        with (folder.root / file).open("rb") as stream:
            parser.feed(stream.read(_XML_START).lstrip())
        return next((event[-1].tag for event in parser.read_events()), None)  # type: ignore[union-attr]
    except (OSError, ValueError, LookupError, ElementTree.ParseError):
        return None


def read_xml(folder: Folder, file: str) -> ElementTree.Element:
    """Raises `ValueError`, whose message follows the file's name."""
    try:
        return ElementTree.fromstring((folder.root / file).read_bytes().lstrip())
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}.") from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ValueError(f"this is not XML, or not in the encoding that it declares: {error}.") from None


class ImageFinder:
    """Finds the image of a label file that describes one image."""

    def __init__(self, folder: Folder, images: Iterable[str]) -> None:
        self.folder = folder
        self._by_stem: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for image in images:
            self._by_stem[comparable(stem(image))].setdefault(posixpath.dirname(image), []).append(image)

    def has_namesake(self, label_file: str) -> bool:
        return comparable(stem(label_file)) in self._by_stem

    def find(self, label_file: str, stated: str | None) -> str | None:
        """The file's own name counts before the one `stated` in it, which stays behind when files are renamed."""
        home, stated = posixpath.dirname(label_file), comparable(posixpath.basename((stated or "").replace("\\", "/")))
        homes = self._by_stem.get(comparable(stem(label_file))) or self._by_stem.get(stem(stated), {})
        scores = {other: _nearness(home, other) for other in ([home] if home in homes else homes)}
        best = max(filter(None, scores.values()), default=())
        found = [image for other, score in scores.items() if score == best for image in homes[other]]
        found = [image for image in found if comparable(posixpath.basename(image)) == stated] or found
        if len(found) == 1:
            return found[0]
        if found:
            self.folder.report(label_file, None, f"could label {found[0]} or {found[1]}. Rename or remove one of them.")
        else:
            self.folder.report_missing_image(label_file, split_of(home) or "train")
        return None


@lru_cache(maxsize=2**16)
def _nearness(labels: str, images: str) -> tuple[int, int] | None:
    """None for the folders of different splits, which often reuse names."""
    if len({split_of(labels), split_of(images)} - {None}) > 1:
        return None
    ours, theirs = labels.split("/"), images.split("/")
    return len(posixpath.commonprefix([ours, theirs])), len(set(ours) & set(theirs))


def with_backgrounds(folder: Folder, labelled: list[LabelledImage]) -> list[LabelledImage]:
    """Adds the images that lie among labelled ones and have no label file."""
    known = {item.image for item in labelled}
    homes = set(map(posixpath.dirname, known))
    bare = (image for image in folder.images if image not in known and posixpath.dirname(image) in homes)
    return [*labelled, *(LabelledImage(image, None) for image in bare)]


def by_folder(folder: Folder, items: list[LabelledImage]) -> list[tuple[str, LabelledImage]]:
    """Each image with the split that its folder names, or else its label file's folder."""
    places = []
    for item in items:
        own, labels = posixpath.dirname(item.image), posixpath.dirname(item.label_file or "")
        places.append(labels if split_of(labels) and not split_of(own) else own)
    splits = folder.sort_into_splits(sorted(set(places)))
    return [(splits[place], item) for place, item in zip(places, items, strict=True) if place in splits]


def to_raw_dataset(
    folder: Folder, chosen: Iterable[tuple[str, LabelledImage]], declared: Sequence[str] = ()
) -> RawDataset:
    """`chosen` has each image after its split. Classes that are not `declared` follow those that are, by name."""
    entries: list[ImageEntry] = []
    shapes: list[Shape] = []
    owners: list[int] = []
    for split, item in chosen:
        if not (size := folder.size(item.image, split)):
            continue
        entry = ImageEntry(split, item.image, stem(item.image), size, item.label_file)
        if item.label_file is None:
            folder.remark(item.image, NO_LABEL_FILE)
        for fault in filter(None, [size_fault(entry, item.stated_size), *item.faults]):
            folder.report(str(item.label_file), None, fault, entry)
        shapes += item.shapes
        owners += [len(entries)] * len(item.shapes)
        entries.append(entry)
    classes = list(dict.fromkeys([*declared, *sorted({shape.name for shape in shapes})]))
    label_of = {name: label for label, name in enumerate(classes)}
    # Subtracting corners leaves rounding noise.
    boxes = np.array([shape.box for shape in shapes], np.float64).reshape(-1, 4).round(6)
    return RawDataset(
        classes=classes,
        class_ids=list(range(len(classes))),
        entries=entries,
        owners=np.array(owners, np.int64),
        lines=np.zeros(len(shapes), np.int64),
        boxes=boxes,
        labels=np.array([label_of[shape.name] for shape in shapes], np.int64),
        ignored=np.array([shape.ignored for shape in shapes], np.bool_),
        areas=boxes[:, 2] * boxes[:, 3],
    )


def class_name(text: str | None) -> str:
    if not (name := (text or "").strip()):
        raise ValueError("it has no class name")
    return comparable(name)
