"""What a challenge server calls each image and class. Category ids go by the class's name, never by its position."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import msgspec

from detlab.data.classes import list_classes, match_classes
from detlab.data.formats import visdrone
from detlab.errors import InputError

# In the order of their ids, from 1. COCO leaves ten ids unused.
_COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,backpack,umbrella,,,handbag,tie,suitcase,frisbee,"
    "skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,"
    "cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,"
    "refrigerator,,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)
Categories = dict[int, str]
CHALLENGES: dict[str, Categories] = {
    "visdrone": dict(enumerate(visdrone.CLASSES, 1)),
    "coco": {id: name for id, name in enumerate(_COCO.split(","), 1) if name},
}


class _Image(msgspec.Struct):
    id: int | str
    file_name: str


class _Category(msgspec.Struct):
    id: int
    name: str


class _CocoFile(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []


@dataclass(frozen=True)
class Annotations:
    """The ids in a COCO file. A test set's file has no boxes, and needs none."""

    images: dict[str, int | str]
    """By file name."""
    categories: Categories

    @classmethod
    def read(cls, path: Path) -> "Annotations":
        try:
            listed = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_CocoFile)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise InputError(f"{path} cannot be read: {error}. Give a UTF-8 COCO file that lists `images`.") from None
        ids: dict[str, int | str] = {}
        for image in listed.images:
            # This kind of path splits at both kinds of slash.
            name = PureWindowsPath(image.file_name).name
            if ids.setdefault(name, image.id) != image.id:
                raise InputError(f"{path} gives two ids to files named {name}. Rename one of them.")
        return cls(ids, {category.id: category.name for category in listed.categories})


def category_ids(classes: list[str], categories: Categories) -> list[int | None]:
    """For each of a model's classes, the id of the category of its name; None where there is none."""
    match, ids = match_classes(classes, list(categories.values())), list(categories)
    if not match.pairs:
        raise InputError(
            f"None of the model's classes ({list_classes(classes, 4)}) is among the categories of the annotations file "
            f"({list_classes(categories.values(), 4)}). Give the file of this model's dataset."
        )
    return [None if index is None else ids[index] for index in match.indices]


def challenge_categories(classes: list[str], class_ids: list[int], format: str | None) -> Categories | None:
    """The categories of the challenge that a model's class names point to; None to keep the model's own ids.

    `format` is the kind of result file that was asked for. It decides where the names fit both challenges.
    """
    matches = {name: match_classes(classes, list(table.values())) for name, table in CHALLENGES.items()}
    fitting = [name for name, match in matches.items() if not match.only_target]
    # Ids that count from 0 came from a YOLO layout, which has lost the challenge's own.
    if not fitting and class_ids == list(range(len(classes))):
        fitting = [name for name, match in matches.items() if not match.only_source]
        for name, match in matches.items():
            if not fitting and len(match.pairs) > len(match.only_target):
                raise InputError(
                    f"The model's classes are mostly those of the {name} challenge, which has no "
                    f"{list_classes(match.only_source)} but has {list_classes(match.only_target)}. "
                    "Give --annotations a COCO file whose categories have the model's names."
                )
    if len(fitting) > 1 and format not in fitting:
        raise InputError("The model's classes fit both VisDrone and COCO. Add --format visdrone or --format coco.")
    return CHALLENGES[format if format in fitting else fitting[0]] if fitting else None
