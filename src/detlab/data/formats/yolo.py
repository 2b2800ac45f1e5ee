"""Ultralytics YOLO, with a `data.yaml`; or with a list of class names, as CVAT and Label Studio export it."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ruamel.yaml import YAML, YAMLError

from detlab.data import limits
from detlab.data.formats.rows import Rows, pair, report_strays
from detlab.data.formats.sheet import Folder, Sheet, endings
from detlab.data.naming import comparable, split_of, stem

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_NOTHING = ("", "null", "~", None)
_FARTHEST = 2
"""A box may overhang its image, but a coordinate beyond this is no fraction of it."""


def _shallowest(files: list[str]) -> list[str]:
    depth = min((file.count("/") for file in files), default=0)
    return [file for file in files if file.count("/") == depth]


def _descriptions(folder: Folder) -> list[str]:
    found = [file for file in folder.files if file.lower().endswith((".yaml", ".yml"))]
    usual = [file for file in found if stem(file) in ("data", "dataset")]
    telling = (file for file in found if re.search(rb"\bnames\W*:", (folder.root / file).read_bytes()))
    return _shallowest(usual or list(telling))


def _name_lists(folder: Folder) -> list[str]:
    return [file for file in folder.files if posixpath.basename(file) in _NAME_LISTS]


def _label_paths(image: str) -> Iterator[str]:
    """Under `labels` in place of the last `images`, else beside the image; with no suffix."""
    path = comparable(posixpath.splitext(image)[0])
    if found := re.fullmatch(r"(|.*/)(images|Images|JPEGImages)(/.*)", path):
        yield f"{found[1]}labels{found[3]}"
        yield f"{found[1]}Labels{found[3]}"
    yield path


def _label_of(folder: Folder, image: str) -> str | None:
    return next(filter(None, map(folder.texts.get, _label_paths(image))), None)


def matches(folder: Folder) -> bool:
    return any(_label_of(folder, image) for image in folder.images)


def read(folder: Folder) -> Sheet:
    if descriptions := _descriptions(folder):
        if len(descriptions) > 1:
            folder.report(descriptions[0], None, f"{descriptions[1]} describes a dataset too. Keep one of them.")
        settings = _settings(folder, descriptions[0])
        classes = _described_classes(folder, descriptions[0], settings) if settings else []
        images = _described_images(folder, descriptions[0], settings)
    else:
        settings, classes, images = {}, _listed_classes(folder), _laid_out_images(folder)
    labels = {image: _label_of(folder, image) for image in folder.images}
    chosen = []
    for split, members in images.items():
        if any(labels[image] for image in members):
            chosen += [(split, image) for image in dict.fromkeys(members)]
        elif members and split != "test":
            expected = next(_label_paths(members[0]))
            folder.report(members[0], None, f"no image of '{split}' has a label file, such as {expected}.txt.")
    entries = pair(folder, chosen, labels.get)
    homes = {posixpath.dirname(label): split for split, image in chosen if (label := labels[image])}
    report_strays(folder, homes, {*labels.values(), *_image_lists(folder)})

    rows = Rows.read(folder, entries)
    has_keypoints = "kpt_shape" in settings
    rows = rows.without(
        (rows.widths < 5) | ((rows.widths % 2 == 0) & (not has_keypoints)),
        lambda row: f"the row has {len(row)} values. YOLO has 5 (class x y width height), or a class and a polygon.",
    )
    if classes:
        rows = rows.without(
            ~np.isin(rows.column(0), np.arange(len(classes))),
            lambda row: f"unknown class {row[0]:g}. The dataset names classes 0 to {len(classes) - 1}.",
        )
    far = np.abs(rows.values) > _FARTHEST
    far[rows.starts] = False
    rows = rows.without(
        rows.any(far),
        lambda row: (
            f"{np.abs(row[1:]).max():g} is no fraction of the image. Divide pixel coordinates by the image's "
            "width and height, and write decimals with a point."
        ),
    )
    sizes = np.array([entry.size for entry in entries], np.float64).reshape(-1, 2)[rows.owners]
    # Six decimals of a fraction hold a hundredth of a pixel; what lies below that is rounding noise.
    boxes = (_fractions(rows, has_keypoints) * np.tile(sizes, 2)).round(2) + 0.0
    indices, ignored = rows.column(0).astype(np.int64), np.zeros(len(boxes), np.bool_)
    ids = list(range(len(classes)))
    return Sheet(classes, ids, entries, rows.owners, rows.lines, boxes, indices, ignored, boxes[:, 2] * boxes[:, 3])


def _fractions(rows: Rows, has_keypoints: bool) -> NDArray[np.float64]:
    """Left, top, width and height, as fractions of the image."""
    boxes = np.stack([rows.column(index) for index in range(1, 5)], axis=1)
    boxes[:, :2] -= boxes[:, 2:] / 2
    for row in [] if has_keypoints else np.flatnonzero(rows.widths > 5):
        points = rows.values[rows.starts[row] + 1 : rows.starts[row] + rows.widths[row]].reshape(-1, 2)
        boxes[row] = *points.min(axis=0), *np.ptp(points, axis=0)
    return boxes


def _settings(folder: Folder, file: str) -> dict[Any, Any]:
    try:
        # The base loader leaves every value a string, so that classes such as `007` and `no` keep their names.
        settings = YAML(typ="base").load(folder.text(file))
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        folder.report(file, mark and mark.line + 1, f"this is not YAML: {getattr(error, 'problem', 'it is damaged')}.")
        return {}
    if not settings or not isinstance(settings, dict):
        folder.report(file, None, "must be a mapping with `names` and `train`.")
        return {}
    return settings


def _described_classes(folder: Folder, file: str, settings: dict[Any, Any]) -> list[str]:
    names, count = settings.get("names"), str(settings.get("nc", ""))
    if names is None and re.fullmatch(r"[0-9]{1,6}", count) and int(count) <= limits.CLASSES:
        names = [str(index) for index in range(int(count))]
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        folder.report(file, None, "`names` must list the classes, or number them from 0 with no gap.")
        return []
    if count and count != str(len(names)):
        folder.report(file, None, f"`nc` is {count}, but `names` has {len(names)}. Correct one of them.")
    return names


def _listed_classes(folder: Folder) -> list[str]:
    lists = {file: [line.strip() for line in folder.text(file).strip().split("\n")] for file in _name_lists(folder)}
    first = next(iter(lists), ".")
    if not any(lists.get(first, [])):
        folder.report(first, None, "the classes have no names. Add a data.yaml with `names`, or a classes.txt.")
        return []
    for file in (file for file, names in lists.items() if names != lists[first]):
        folder.report(file, None, f"lists other classes than {first}. Make them the same.")
    return [name for name in lists[first] if name]


def _image_lists(folder: Folder) -> list[str]:
    """Darknet's `train.txt` and `valid.txt`."""
    return _shallowest([file for file in folder.texts.values() if stem(file).isalpha() and split_of(stem(file))])


def _laid_out_images(folder: Folder) -> dict[str, list[str]]:
    images: dict[str, list[str]] = {}
    labels = {_label_of(folder, image) for image in folder.images}
    for file in (file for file in _image_lists(folder) if file not in labels):
        split = str(split_of(stem(file)))
        images.setdefault(split, []).extend(_listed_images(folder, file, split))
    if not images:
        splits = folder.sort_into_splits(sorted({posixpath.dirname(image) for image in folder.images}))
        for image in folder.images:
            if home := splits.get(posixpath.dirname(image)):
                images.setdefault(home, []).append(image)
    return images


def _described_images(folder: Folder, file: str, settings: dict[Any, Any]) -> dict[str, list[str]]:
    images: dict[str, list[str]] = {}
    base = "" if settings.get("path") in _NOTHING else str(settings["path"])
    for key, value in settings.items():
        split = "train" if key == "default" else split_of(key) if isinstance(key, str) and key.isalpha() else None
        if split and value not in _NOTHING:
            for place in value if isinstance(value, list) else [value]:
                images.setdefault(split, []).extend(_images_at(folder, file, split, base, str(place)))
    return images or _laid_out_images(folder)


def _images_at(folder: Folder, file: str, split: str, base: str, place: str) -> list[str]:
    """The images of a folder or list that a description names, perhaps by its path on another machine."""
    home, place = posixpath.dirname(file), comparable(place.replace("\\", "/"))
    written = posixpath.normpath(posixpath.join(home, base.replace("\\", "/"), place))
    # Roboflow writes ../train/images for a folder that lies beside the description.
    paths = [written, posixpath.normpath(posixpath.join(home, re.sub(r"^(\.\./)+", "", place)))]
    target, root = posixpath.normpath(folder.root.absolute() / written), posixpath.normpath(folder.root.absolute())
    paths.append(posixpath.relpath(target, root))
    is_outside = paths[-1].startswith("..") and posixpath.exists(target)
    if not is_outside:
        paths += [posixpath.join(home, ending) for ending in endings(place) if "/" in ending or ending == place]
        paths.append(posixpath.join(home, posixpath.basename(place)))
    for path in paths:
        if path.lower().endswith(".txt") and (listed := folder.texts.get(path[:-4])):
            return _listed_images(folder, listed, split)
        if found := [image for image in folder.images if path == "." or comparable(image).startswith(f"{path}/")]:
            return found
    if is_outside:
        cure = "Name a folder that holds both this file and the images, or link the images into this one."
        folder.report(file, None, f"`{split}: {place}` points outside the dataset's folder. {cure}")
    elif split == "train":
        folder.report(file, None, f"`{split}: {place}` has no images. Correct the path.")
    elif split == "val" and any(split_of(posixpath.dirname(image)) == "val" for image in folder.images):
        folder.report(file, None, f"`{split}: {place}` has no images, but another folder looks like it. Correct it.")
    else:
        # Roboflow names all three splits, even those that it did not export.
        folder.remark(file, f"`{split}: {place}` has no images, so the data is read without that split.")
    return []


def _listed_images(folder: Folder, file: str, split: str) -> list[str]:
    images = []
    for number, line in enumerate(folder.text(file).split("\n"), 1):
        if not (name := line.strip()):
            continue
        found = folder.images_named(posixpath.join(posixpath.dirname(file), name))
        if len(found) == 1:
            images += found
        elif found:
            folder.report(file, number, f"{name} could be {found[0]} or {found[1]}. Give its folder too.")
        else:
            folder.report(file, number, f"{name} is not in the folder. Restore the image or remove this line.")
    return images
