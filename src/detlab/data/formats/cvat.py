"""CVAT's own XML, as "CVAT for images" exports it.

FiftyOne's importer is not used, since it rounds coordinates to whole pixels and leaves boxes unrotated.
"""

import math
import posixpath
from collections import Counter
from xml.etree.ElementTree import Element

from detlab.data.formats import shapes
from detlab.data.formats.folder import Box, Folder, ImageEntry, RawDataset, rotated
from detlab.data.formats.shapes import LabelledImage, Shape, number
from detlab.data.naming import split_of

LAYOUT = "CVAT (annotations.xml)"
_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton", "cuboid")


def _label_files(folder: Folder) -> list[str]:
    """A damaged file is taken by its name, or its images would vanish without a word."""
    tags = {file: shapes.root_tag(folder, file) for file in shapes.xml_files(folder)}
    return [
        file
        for file, tag in tags.items()
        if tag == "annotations" or (tag is None and posixpath.basename(file) == "annotations.xml")
    ]


def first_label_file(folder: Folder) -> str | None:
    return next(iter(_label_files(folder)), None)


def read(folder: Folder) -> RawDataset:
    classes: list[str] = []
    images: list[tuple[str, str, Element]] = []
    for file in _label_files(folder):
        try:
            root = shapes.read_xml(folder, file)
        except ValueError as error:
            folder.report(file, None, str(error))
            continue
        if root.find("track") is not None:
            folder.report(file, None, 'holds the tracks of a video. Export the task as "CVAT for images".')
        for label in root.iterfind("meta//labels/label"):
            if label.findtext("type") not in _WITHOUT_AREA and (name := label.findtext("name", "").strip()):
                classes.append(shapes.class_name(name))
        for image in root.iterfind("image"):
            places = (image.get("subset", ""), file, posixpath.dirname(image.get("name", "")))
            images.append((next(filter(split_of, places), file), file, image))
        for kind, count in Counter(shape.tag for shape in root.iterfind("image/*")).items():
            if kind in _WITHOUT_AREA:
                folder.remark(file, f"{count:,} labels of the kind `{kind}` are no boxes, and are left out.")
    splits = folder.sort_into_splits(sorted({place for place, _, _ in images}))
    chosen = [
        (splits[place], item)
        for place, file, image in images
        if place in splits and (item := _labelled(folder, file, splits[place], image))
    ]
    return shapes.to_raw_dataset(folder, chosen, classes)


def _labelled(folder: Folder, file: str, split: str, image: Element) -> LabelledImage | None:
    name = image.get("name", "")
    path, fault = folder.find_image(name, file, split)
    if path is None:
        folder.report(file, None, fault, ImageEntry(split, name, name, (0, 0), file))
        return None
    item = LabelledImage(path, file, shapes.stated_size(image.get("width"), image.get("height")))
    for index, shape in enumerate(image, 1):
        try:
            if shape.tag not in _WITHOUT_AREA:
                item.shapes.append(Shape(shapes.class_name(shape.get("label")), _box(shape)))
        except ValueError as error:
            item.faults.append(f"{name}, {shape.tag} {index}: {error}. Correct or remove it.")
    return item


def _box(shape: Element) -> Box:
    def values(*names: str) -> list[float]:
        return [number(shape.get(name), name) for name in names]

    degrees = number(shape.get("rotation", "0"), "rotation")
    if shape.tag == "box":
        return rotated(shapes.enclosing(values("xtl", "xbr"), values("ytl", "ybr")), degrees)
    if shape.tag == "polygon":
        points = [number(text, "points") for text in shape.get("points", "").replace(";", ",").split(",")]
        if len(points) % 2:
            raise ValueError("`points` has an odd number of values")
        return shapes.enclosing(points[::2], points[1::2])
    if shape.tag == "ellipse":
        x, y, across, down = values("cx", "cy", "rx", "ry")
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        across, down = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
        return shapes.enclosing([x - across, x + across], [y - down, y + down])
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return shapes.enclosing([left, left + width], [top, top + height])
    raise ValueError("this kind of shape is not known")
