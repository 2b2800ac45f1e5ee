"""Ultralytics YOLO, with a `data.yaml`; or with a list of class names, as CVAT and Label Studio export it."""

import math
import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
from ruamel.yaml import YAMLError

from detlab.data import limits
from detlab.data.classes import class_key
from detlab.data.formats.folder import Folder, RawDataset, endings
from detlab.data.formats.rows import Rows, pair, report_strays
from detlab.data.formats.yolo_rows import read_boxes
from detlab.data.naming import comparable, split_of, stem
from detlab.data.sources.listing import is_image
from detlab.study import data_yaml

LAYOUT = "YOLO (images/ beside labels/, with a data.yaml)"
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def _shallowest(files: list[str]) -> list[str]:
    depth = min((file.count("/") for file in files), default=0)
    return [file for file in files if file.count("/") == depth]


def _descriptions(folder: Folder) -> list[str]:
    found = [file for file in folder.files if file.lower().endswith(data_yaml.YAML_SUFFIXES)]
    usual = [file for file in found if stem(file) in ("data", "dataset")]
    if usual:
        return _shallowest(usual)
    texts = {file: (folder.root / file).read_bytes() for file in found if (folder.root / file).is_file()}
    naming = [file for file, text in texts.items() if re.search(rb"\bnames\W*:", text)]
    counting = [file for file, text in texts.items() if b"nc:" in text and b"train:" in text]
    return _shallowest(naming or ([] if _name_lists(folder) else counting))


def _name_lists(folder: Folder) -> list[str]:
    return [file for file in folder.files if posixpath.basename(file) in _NAME_LISTS]


def _label_paths(image: str) -> Iterator[str]:
    """Under `labels` in place of the last `images`, else beside the image; with no suffix."""
    path = comparable(posixpath.splitext(image)[0])
    home, name = posixpath.split(path)
    yield from (f"{labels}/{name}" for labels in data_yaml.label_folders(home))
    yield path


def _label_of(folder: Folder, image: str) -> str | None:
    return next(filter(None, map(folder.texts.get, _label_paths(image))), None)


def first_label_file(folder: Folder) -> str | None:
    """Folders are compared first, since this runs for datasets in every format."""
    homes = {posixpath.dirname(file) for file in folder.texts}
    has_labels = {
        home: not homes.isdisjoint([comparable(home), *data_yaml.label_folders(comparable(home))])
        for home in set(map(posixpath.dirname, folder.images))
    }
    likely = (image for image in folder.images if has_labels[posixpath.dirname(image)])
    return next(filter(None, (_label_of(folder, image) for image in likely)), None)


def read(folder: Folder) -> RawDataset:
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

    if descriptions and classes:
        _compare_name_lists(folder, descriptions[0], classes, set(homes))

    rows = Rows.read(folder, entries)
    if classes:
        rows = rows.without(
            ~np.isin(rows.column(0), np.arange(len(classes))) & (rows.widths >= 5),
            lambda row: f"unknown class {row[0]:g}. The dataset names classes 0 to {len(classes) - 1}.",
        )
    rows, fractions = read_boxes(rows, _keypoint_values(settings))
    sizes = np.array([entry.size for entry in entries], np.float64).reshape(-1, 2)[rows.owners]
    # Six decimals of a fraction hold a hundredth of a pixel; what lies below that is rounding noise.
    boxes = (fractions * np.tile(sizes, 2)).round(2) + 0.0
    indices, ignored = rows.column(0).astype(np.int64), np.zeros(len(boxes), np.bool_)
    ids = list(range(len(classes)))
    return RawDataset(
        classes, ids, entries, rows.owners, rows.lines, boxes, indices, ignored, boxes[:, 2] * boxes[:, 3]
    )


def _keypoint_values(settings: dict[Any, Any]) -> int | None:
    """How many values follow a row's box; 0 where `kpt_shape` does not tell."""
    if "kpt_shape" not in settings:
        return None
    shape = settings["kpt_shape"]
    is_sound = isinstance(shape, list) and all(re.fullmatch(r"[0-9]{1,4}", str(side)) for side in shape)
    return math.prod(map(int, shape)) if is_sound and len(shape) == 2 else 0


def _settings(folder: Folder, file: str) -> dict[Any, Any]:
    try:
        settings = data_yaml.parse(folder.text(file))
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


def _names_in(folder: Folder, file: str) -> list[str]:
    return [line.strip() for line in folder.text(file).strip().split("\n")]


def _compare_name_lists(folder: Folder, description: str, classes: list[str], label_folders: set[str]) -> None:
    """labelImg numbers the classes by the `classes.txt` beside the labels, whatever the description says."""
    keys = list(map(class_key, classes))
    for file in _name_lists(folder):
        home = posixpath.dirname(file)
        if home and not any(f"{labels}/".startswith(f"{home}/") for labels in label_folders):
            continue
        for index, name in enumerate(filter(None, _names_in(folder, file))):
            if (key := class_key(name)) in keys and keys[index : index + 1] != [key]:
                message = f"'{name}' is class {index} here, but {keys.index(key)} in {description}."
                folder.report(file, None, f"{message} Renumber the labels, or remove the file that is wrong.")
                break
            if index < len(keys) and key != keys[index]:
                folder.remark(
                    file, f"class {index} is '{name}' here. It is read as '{classes[index]}', from {description}."
                )


def _listed_classes(folder: Folder) -> list[str]:
    lists = {file: _names_in(folder, file) for file in _name_lists(folder)}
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
    index = sorted((comparable(image), image) for image in folder.images)
    for key, place in data_yaml.split_places(settings):
        split = split_of(key) or "train"
        images.setdefault(split, []).extend(
            _images_at(folder, index, file, split, data_yaml.base_path(settings), place)
        )
    return images or _laid_out_images(folder)


def _images_at(folder: Folder, index: list[tuple[str, str]], file: str, split: str, base: str, place: str) -> list[str]:
    """The images of a folder, list or single file that a description names, perhaps by another machine's path."""
    home, place = posixpath.dirname(file), comparable(place)
    written = posixpath.normpath(posixpath.join(home, posixpath.expanduser(base), posixpath.expanduser(place)))
    target, root = posixpath.normpath(folder.root.absolute() / written), posixpath.normpath(folder.root.absolute())
    beside = posixpath.normpath(posixpath.join(home, data_yaml.without_parents(place)))
    paths = [written, beside, posixpath.relpath(target, root)]
    is_outside = paths[-1].startswith("..") and posixpath.exists(target) and not folder.options.is_copy
    if is_outside and (real := posixpath.relpath(posixpath.realpath(target), posixpath.realpath(root)))[:2] != "..":
        is_outside, paths = False, [*paths, real]
    if not is_outside:
        paths += [posixpath.join(start, ending) for ending in endings(written) for start in (home, "")]
    for path in paths:
        if path.lower().endswith(".txt") and (listed := folder.texts.get(path[:-4])):
            return _listed_images(folder, listed, split)
        if found := _images_under(index, path):
            return found
    if is_outside:
        fix = "Name this file itself as the source, or link the images into this folder."
        folder.report(file, None, f"`{split}: {place}` points outside the dataset's folder. {fix}")
    elif split == "train" or is_image(place):
        folder.report(file, None, f"`{split}: {place}` has no images. Correct the path.")
    elif split == "val" and any(split_of(posixpath.dirname(image)) == "val" for image in folder.images):
        folder.report(file, None, f"`{split}: {place}` has no images, but another folder looks like it. Correct it.")
    else:
        # Roboflow names all three splits, even those that it did not export.
        folder.remark(file, f"`{split}: {place}` has no images, so the data is read without that split.")
    return []


def _images_under(index: list[tuple[str, str]], path: str) -> list[str]:
    """`index` has each image after its comparable path, sorted. `path` is a folder or one image."""
    if path == ".":
        return [image for _, image in index]
    first, last = (path, f"{path}\0") if is_image(path) else ("", "")
    found = index[bisect_left(index, (first,)) : bisect_left(index, (last,))]
    # "0" is the character after "/".
    return [image for _, image in found or index[bisect_left(index, (f"{path}/",)) : bisect_left(index, (f"{path}0",))]]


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
