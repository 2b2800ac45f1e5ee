"""Writes a prediction's folder: result files for the challenge servers, and annotated pictures."""

import re
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath

import cv2
import msgspec
from tqdm import tqdm

from detlab.data.images import Image
from detlab.data.record import Detections
from detlab.data.result_files import visdrone_text, write_coco
from detlab.deploy.destination import own_files
from detlab.deploy.drawing import draw
from detlab.deploy.inference.predictor import Predictor
from detlab.deploy.inference.sources import PICTURES, SUMMARY, Picture, files_in, is_video
from detlab.errors import InputError
from detlab.files import write_json

FORMAT = 1
VISDRONE, COCO = "visdrone", "coco.json"


class _Listed(msgspec.Struct):
    id: int | str
    file_name: str


class _Listing(msgspec.Struct):
    images: list[_Listed]


def read_image_ids(path: Path) -> dict[str, int | str]:
    """By file name, from a COCO file. A test set's has no annotations, and needs none."""
    try:
        images = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Listing).images
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path} cannot be read: {error}. Give a COCO file, in UTF-8, that lists `images`.") from None
    ids: dict[str, int | str] = {}
    for image in images:
        # This kind of path splits at both kinds of slash.
        name = PureWindowsPath(image.file_name).name
        if ids.setdefault(name, image.id) != image.id:
            raise InputError(f"{path} gives two ids to files named {name}. Rename one of them.")
    return ids


def write_predictions(
    predictor: Predictor, source: Path, out: Path, outputs: Collection[str], ids: Mapping[str, int | str] | None
) -> dict[str, object]:
    """`outputs` is any of VISDRONE, COCO and PICTURES. `ids` maps file names to COCO's image ids."""
    files, description = files_in(source), predictor.description
    if source.resolve().is_relative_to(out.resolve() / PICTURES):
        raise InputError(f"{source} would be replaced by the new pictures. Write the results somewhere else.")
    if ids is not None and (unknown := [file for file in files if file.name not in ids]):
        raise InputError(f"{unknown[0]} is not in the annotations file. Give the file that lists these images.")
    seen: dict[int | str, Path | None] = {}
    found = []
    with own_files(out, SUMMARY, (VISDRONE, COCO, PICTURES)) as draft, ExitStack() as open_videos:
        album = _Album(draft / PICTURES, open_videos)
        total = None if any(map(is_video, files)) else len(files)
        for picture, image, boxes in tqdm(predictor.stream(source), "Predicting", total, unit="image", disable=None):
            identity = ids[picture.file.name] if ids is not None and picture.file else _image_id(picture.name)
            if identity in seen:
                raise InputError(f"{seen[identity]} and {picture.file} would both be '{identity}'. Rename one of them.")
            seen[identity] = picture.file
            found.append(boxes)
            if VISDRONE in outputs:
                text = visdrone_text(Detections.gather([boxes]), description.class_ids)
                _place(draft / VISDRONE, f"{picture.name}.txt").write_text(text)
            if PICTURES in outputs:
                album.add(picture, draw(image, boxes, description.classes))
        if COCO in outputs:
            write_coco(draft / COCO, Detections.gather(found), list(seen), description.class_ids)
        summary: dict[str, object] = {
            "format": FORMAT,
            "device": predictor.device,
            "classes": dict(zip(description.class_ids, description.classes, strict=True)),
            "images": len(found),
            "boxes": sum(map(len, found)),
        }
        write_json(draft / SUMMARY, summary)
    return summary


def _image_id(name: str) -> int | str:
    """COCO's files are named for their ids."""
    return int(name) if re.fullmatch("[0-9]{1,18}", name) else name


def _place(folder: Path, name: str) -> Path:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


class _Album:
    """A JPEG for each image, and an MP4 for each video."""

    def __init__(self, folder: Path, closing: ExitStack) -> None:
        self._folder, self._closing = folder, closing
        self._filming: Path | None = None

    def add(self, picture: Picture, drawn: Image) -> None:
        pixels = cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR)
        if picture.frame_rate is None:
            cv2.imencode(".jpg", pixels)[1].tofile(_place(self._folder, f"{picture.name}.jpg"))
            return
        if picture.file != self._filming:
            self._closing.close()
            path = _place(self._folder, f"{picture.name.rpartition('_')[0]}.mp4")
            codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (pixels.shape[1], pixels.shape[0])
            self._video, self._filming = cv2.VideoWriter(str(path), codec, picture.frame_rate, size), picture.file
            self._closing.callback(self._video.release)
            if not self._video.isOpened():
                raise InputError(f"{picture.file} cannot be written again as MP4. Predict with --no-pictures.")
        self._video.write(pixels)
