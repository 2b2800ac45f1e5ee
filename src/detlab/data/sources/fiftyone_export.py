"""Writes a dataset of the user's own FiftyOne database as a COCO folder, with links to its images.

`fiftyone_source` runs this as a program, with the dataset's name, its label field and the folder as arguments.
FiftyOne's COCO exporter is not used, since it takes sizes from stored metadata, which may ignore the EXIF rotation.
"""

import sys
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from detlab.data.formats.folder import rotated
from detlab.data.image_header import ImageError, read_header
from detlab.data.naming import split_of
from detlab.data.sources.fiftyone_source import NOT_HERE, DatasetNotHereError
from detlab.errors import BAD_INPUT, InputError, nearest
from detlab.files import write_json
from detlab.study import machine

_ATTRIBUTES = ("iscrowd", "IsGroupOf", "difficult")
"""COCO's, Open Images' and VOC's marks of an object that does not count."""


def _load(name: str) -> Any:
    try:
        import fiftyone

        names = fiftyone.list_datasets()
    except Exception as error:  # FiftyOne, pymongo and the operating system share no narrower base.
        cause = str(error).partition(", Timeout:")[0].strip()
        raise DatasetNotHereError(
            f"FiftyOne cannot open its database: {cause}. Set {machine.MONGODB.name} to the server that has it."
        ) from None
    if name not in names:
        raise DatasetNotHereError(f"FiftyOne has no persistent dataset of that name. {nearest(name, names)}")
    return fiftyone.load_dataset(name)


def _label_field(dataset: Any, field: str) -> str:
    import fiftyone

    if dataset.media_type != "image":
        raise InputError(f"it holds {dataset.media_type or 'no'} samples, and detlab reads images.")
    fields = list(dataset.get_field_schema(embedded_doc_type=fiftyone.Detections))
    if field and field not in fields:
        raise InputError(f"it has no Detections field '{field}'. {nearest(field, fields)}")
    if field or "ground_truth" in fields or len(fields) == 1:
        return field or ("ground_truth" if "ground_truth" in fields else fields[0])
    if not fields:
        raise InputError("it has no field of the type Detections.")
    raise InputError(f"its Detections fields are {', '.join(fields)}. Set data.label_field to the ground truth's.")


def _write(dataset: Any, field: str, folder: Path) -> None:
    columns = dataset.values(["id", "filepath", "tags"])
    samples = sorted(zip(*columns, dataset.values(field, _raw=True), strict=True), key=lambda sample: sample[:2])
    found = {box.get("label") for *_, labels in samples for box in (labels or {}).get("detections", [])}
    if None in found:
        raise InputError(f"a detection in '{field}' has no label. Give it one, or remove it.")
    classes = list(dict.fromkeys([*(dataset.classes.get(field) or dataset.default_classes), *sorted(found)]))
    class_ids = {name: index for index, name in enumerate(classes)}
    splits = {id: _split(path, tags) for id, path, tags, _ in samples}
    untagged = None if "train" in splits.values() else "train"
    documents: dict[str, dict[str, list[Any]]] = defaultdict(lambda: {"images": [], "annotations": []})
    taken = Counter[str]()
    for id, path, _, labels in samples:
        # A sample without the field has not been labelled yet. One with an empty list is background.
        split = (splits[id] or untagged) if labels is not None else None
        image = Path(path)
        name = f"{split or 'unused'}/{_visible(image.parent.name)}/{_visible(image.name)}"
        taken[name] += 1
        name = name if taken[name] == 1 else name.replace("/", f"/{id}-", 1)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(image)
        if split:
            documents[split]["images"].append({"id": id, "file_name": name})
            documents[split]["annotations"] += _annotations(id, image, labels.get("detections", []), class_ids)
    if not documents:
        raise InputError(f"no sample has labels in '{field}'.")
    categories = [{"id": index, "name": name} for name, index in class_ids.items()]
    for split, document in documents.items():
        write_json(folder / f"instances_{split}.json", document | {"categories": categories})


def _visible(name: str) -> str:
    """Hidden files are no part of a dataset."""
    return name.lstrip(".") or "images"


def _split(path: str, tags: list[str] | None) -> str | None:
    named = {split_of(tag) for tag in tags or [] if tag.isalpha()} - {None}
    if len(named) > 1:
        raise InputError(f"{path} is tagged for the splits {' and '.join(sorted(map(str, named)))}. Keep one tag.")
    return next(iter(named), None)


def _annotations(id: str, image: Path, boxes: list[dict[str, Any]], class_ids: dict[str, int]) -> list[dict[str, Any]]:
    size = (0, 0)
    with suppress(OSError, ImageError), image.open("rb") as stream:  # The reader names such an image.
        size = read_header(stream).size
    annotations = []
    for box in boxes:
        if len(place := box.get("bounding_box") or []) != 4 or not all(abs(value) < 10 for value in place):
            raise InputError(f"a detection of {image} has the bounding_box {place}, not four fractions of the image.")
        left, top, width, height = (round(value * side, 2) for value, side in zip(place, size * 2, strict=True))
        degrees = box.get("rotation")  # CVAT's
        annotations.append(
            {
                "image_id": id,
                "category_id": class_ids[box["label"]],
                "bbox": rotated((left, top, width, height), degrees if isinstance(degrees, int | float) else 0),
                "iscrowd": int(any(box.get(name) in (1, "1") for name in _ATTRIBUTES)),
            }
        )
    return annotations


if __name__ == "__main__":
    try:
        opened = _load(sys.argv[1])
        _write(opened, _label_field(opened, sys.argv[2]), Path(sys.argv[3]))
    except InputError as error:
        print(error)
        sys.exit(NOT_HERE if isinstance(error, DatasetNotHereError) else BAD_INPUT)
