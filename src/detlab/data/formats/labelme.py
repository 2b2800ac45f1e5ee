"""LabelMe: one JSON file for each image, as the `labelme` tool and AnyLabeling save it."""

import codecs
import math
from collections import Counter

import msgspec

from detlab.data.formats import shapes
from detlab.data.formats.folder import Box, Folder, RawDataset
from detlab.data.formats.shapes import ImageFinder, LabelledImage, Shape

LAYOUT = "LabelMe (a JSON file for each image)"
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | None = None
    difficult: bool | None = None


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def _json_files(folder: Folder) -> list[str]:
    return [file for file in folder.files if file.lower().endswith(".json")]


def _is_labelme(folder: Folder, file: str) -> bool:
    """Its keys may come in any order, with the embedded image between them."""
    try:
        with (folder.root / file).open("rb") as stream:
            start = stream.read(4096)
            stream.seek(max(0, stream.seek(0, 2) - 4096))
            return any(key in start + stream.read() for key in (b'"shapes"', b'"imagePath"'))
    except OSError:
        return False


def first_label_file(folder: Folder) -> str | None:
    return next((file for file in _json_files(folder) if _is_labelme(folder, file)), None)


def read(folder: Folder) -> RawDataset:
    finder, labelled, left_out = ImageFinder(folder, folder.images), [], Counter[str]()
    for file in _json_files(folder):
        if not (finder.has_namesake(file) or _is_labelme(folder, file)):
            continue
        try:
            content = (folder.root / file).read_bytes().removeprefix(codecs.BOM_UTF8)
            document = msgspec.json.decode(content, type=_Document, strict=False)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            if image := finder.find(file, None):
                labelled.append(LabelledImage(image, file, faults=[f"this is not LabelMe's JSON, in UTF-8: {error}."]))
            continue
        if image := finder.find(file, document.image_path):
            labelled.append(_labelled(image, file, document))
            left_out.update(str(shape.shape_type) for shape in document.shapes if shape.shape_type in _WITHOUT_AREA)
    for kind, count in left_out.items():
        folder.remark(".", f"{count:,} shapes of the kind `{kind}` are no boxes, and are left out.")
    return shapes.to_raw_dataset(folder, shapes.by_folder(folder, shapes.with_backgrounds(folder, labelled)))


def _labelled(image: str, file: str, document: _Document) -> LabelledImage:
    item = LabelledImage(image, file, shapes.stated_size(str(document.image_width), str(document.image_height)))
    objects: dict[object, Shape] = {}
    for index, shape in enumerate(document.shapes):
        # `__ignore__` is LabelMe's name for the unlabelled border of a mask.
        if shape.shape_type in _WITHOUT_AREA or shape.label == "__ignore__":
            continue
        try:
            name, box = shapes.class_name(str(shape.label)), _box(shape)
        except ValueError as error:
            item.faults.append(f"shapes[{index}]: {error}. Correct or remove it.")
            continue
        # Polygons with one label and one group are the visible parts of one object.
        is_part = shape.group_id is not None and shape.shape_type in (None, "polygon")
        key = (name, shape.group_id) if is_part else index
        objects[key] = Shape(name, _union(objects[key].box, box) if key in objects else box, bool(shape.difficult))
    item.shapes = list(objects.values())
    return item


def _box(shape: _Shape) -> Box:
    points = shape.points
    if shape.shape_type == "circle":
        if len(points) != 2:
            raise ValueError("a circle has two points, its centre and one on its edge")
        (x, y), radius = points[0], math.dist(*points)
        points = [(x - radius, y - radius), (x + radius, y + radius)]
    return shapes.enclosing([x for x, _ in points], [y for _, y in points])


def _union(*boxes: Box) -> Box:
    xs, ys = ([end for box in boxes for end in (box[axis], box[axis] + box[axis + 2])] for axis in (0, 1))
    return shapes.enclosing(xs, ys)
