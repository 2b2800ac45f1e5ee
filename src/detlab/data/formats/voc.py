"""Pascal VOC: one XML file for each image, as labelImg, Roboflow and CVAT write it. Also MIT LabelMe's XML.

FiftyOne's importer is not used, since it cuts decimals off coordinates and knows no `ImageSets`.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from detlab.data.formats import shapes
from detlab.data.formats.folder import Folder, RawDataset, rotated
from detlab.data.formats.shapes import ImageFinder, LabelledImage, Shape, number
from detlab.data.naming import comparable, split_of
from detlab.data.sources.listing import is_image

LAYOUT = "Pascal VOC (an XML file for each image)"
_IMAGE_SET = re.compile(r"(|.*/)ImageSets/(?:Main/)?([a-z]+)\.txt", re.IGNORECASE)
_MASKS = re.compile(r"(^|/)Segmentation(Class|Object)\w*/")
_YES = ("1", "1.0", "true", "yes")


def first_label_file(folder: Folder) -> str | None:
    return next((file for file in shapes.xml_files(folder) if shapes.root_tag(folder, file) == "annotation"), None)


def read(folder: Folder) -> RawDataset:
    finder = ImageFinder(folder, (image for image in folder.images if not _MASKS.search(image)))
    labelled = [item for file in shapes.xml_files(folder) if (item := _read_file(folder, finder, file))]
    items = shapes.with_backgrounds(folder, labelled)
    chosen: list[tuple[str, LabelledImage]] = []
    for home, lists in sorted(_image_sets(folder).items(), reverse=True):  # Inner folders first.
        chosen += _by_image_sets(folder, home, lists, [item for item in items if item.image.startswith(home)])
        items = [item for item in items if not item.image.startswith(home)]
    return shapes.to_raw_dataset(folder, chosen + shapes.by_folder(folder, items))


def _read_file(folder: Folder, finder: ImageFinder, file: str) -> LabelledImage | None:
    try:
        root = shapes.read_xml(folder, file)
    except ValueError as error:
        is_labels = finder.has_namesake(file) or shapes.root_tag(folder, file) == "annotation"
        image = finder.find(file, None) if is_labels else None
        return LabelledImage(image, file, faults=[str(error)]) if image else None
    if root.tag != "annotation" or not (image := finder.find(file, root.findtext("filename", "").strip())):
        return None
    item = LabelledImage(image, file, shapes.stated_size(root.findtext("size/width"), root.findtext("size/height")))
    for index, element in enumerate(root.iter("object"), 1):
        try:
            if not _is_set(element, "deleted"):
                item.shapes.append(_shape(element))
        except ValueError as error:
            item.faults.append(f"object {index}: {error}. Correct or remove it.")
    return item


def _is_set(element: Element, flag: str) -> bool:
    return element.findtext(flag, "").strip().lower() in _YES


def _shape(element: Element) -> Shape:
    if (corners := element.find("bndbox")) is not None:
        xs, ys = ([number(corners.findtext(axis + end), axis + end) for end in ("min", "max")] for axis in "xy")
    elif points := element.findall("polygon/pt"):
        xs, ys = ([number(point.findtext(axis), axis) for point in points] for axis in "xy")
    else:
        raise ValueError("it has no `bndbox`")
    box = shapes.enclosing(xs, ys)
    for attribute in element.findall("attributes/attribute"):
        if attribute.findtext("name") == "rotation":  # CVAT's
            box = rotated(box, number(attribute.findtext("value"), "rotation"))
    return Shape(shapes.class_name(element.findtext("name")), box, _is_set(element, "difficult"))


def _image_sets(folder: Folder) -> dict[str, dict[str, str]]:
    """For each folder that has `ImageSets`, its lists by their names, such as `trainval`."""
    sets: dict[str, dict[str, str]] = defaultdict(dict)
    for file in folder.texts.values():
        if (found := _IMAGE_SET.fullmatch(file)) and split_of(found[2]):
            sets[found[1]][found[2].lower()] = file
    return sets


def _by_image_sets(
    folder: Folder, home: str, lists: dict[str, str], items: list[LabelledImage]
) -> Iterator[tuple[str, LabelledImage]]:
    named = defaultdict(list)
    for item in items:
        path = comparable(posixpath.splitext(item.image.removeprefix(home))[0])
        for name in {path, path.partition("/")[2], posixpath.basename(path)} - {""}:
            named[name].append(item)
    members: dict[str, dict[int, LabelledImage]] = defaultdict(dict)
    for name, file in lists.items():
        if name != "trainval":
            members[str(split_of(name))] |= _listed(folder, file, named)
    if "train" not in members:
        rest = _listed(folder, lists["trainval"], named) if "trainval" in lists else {id(item): item for item in items}
        members["train"] = {key: item for key, item in rest.items() if not any(key in own for own in members.values())}
    for split, own in members.items():
        # The official test images come without labels.
        if split != "test" or any(item.label_file for item in own.values()):
            yield from ((split, item) for item in own.values())


def _listed(folder: Folder, file: str, named: dict[str, list[LabelledImage]]) -> dict[int, LabelledImage]:
    members: dict[int, LabelledImage] = {}
    for line, text in enumerate(folder.text(file).split("\n"), 1):
        if not (name := comparable(text.strip().replace("\\", "/"))):
            continue
        found = named.get(name) or named.get(posixpath.splitext(name)[0] if is_image(name) else name, [])
        if len({item.image for item in found}) == 1:
            members |= {id(item): item for item in found}
        elif found:
            folder.report(file, line, f"{name} could be {found[0].image} or {found[-1].image}. Give its folder too.")
        else:
            folder.report(file, line, f"{name} is not in the folder. Restore the image or remove this line.")
    return members
