"""Writes a prediction's folder: result files, YOLO labels and annotated pictures, one image at a time."""

import re
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from detlab.data.classes import list_classes
from detlab.data.drawing import class_colour, draw_boxes
from detlab.data.images import Image
from detlab.data.record import Detections
from detlab.data.result_files import COCO, SUMMARY, VISDRONE, image_id, visdrone_text, writing_coco
from detlab.deploy.destination import Destination
from detlab.deploy.inference.predictor import Predictor
from detlab.deploy.inference.sources import PICTURES, YOLO, Files, Picture
from detlab.errors import InputError
from detlab.files import write_json
from detlab.models.nms import Boxes
from detlab.study.targets import Timing

FORMAT = 1
Writer = Callable[[Picture, Image, Boxes], None]


@dataclass(frozen=True)
class Ids:
    """What result files call the model's classes, and the images."""

    classes: list[str]
    categories: Sequence[int | None]
    """For each class. The boxes of a class with None are left out of the result files."""
    images: dict[str, int | str] | None = None
    """By file name. Without it, an image's id is its name."""

    def of(self, picture: Picture) -> int | str:
        return self.images[picture.file.name] if self.images and picture.file else image_id(picture.name)

    def detections(self, boxes: Boxes) -> Detections:
        listed = np.array([id is not None for id in self.categories])
        return Detections.gather([boxes[listed[boxes[:, 5].astype(int)]]])


@dataclass
class Summary:
    """What `prediction.json` holds."""

    device: str
    classes: dict[int, str]
    """By their id in the result files."""
    images: int = 0
    boxes: int = 0
    notes: list[str] = field(default_factory=list)
    """Whatever was skipped or left out."""
    format: int = FORMAT


def write_predictions(
    predictor: Predictor, source: Path, files: Files, out: Path, outputs: Collection[str], ids: Ids
) -> Summary:
    """Predict on the `files` of `source`. `outputs` is any of VISDRONE, COCO, YOLO and PICTURES."""
    _check_names(files, ids)
    categories = list(zip(ids.categories, ids.classes, strict=True))
    summary = Summary(predictor.device, {id: name for id, name in categories if id is not None})
    if files.skipped:
        summary.notes.append(files.skipped_note)
    if unlisted := [name for id, name in categories if id is None]:
        summary.notes.append(f"The result files leave out {list_classes(unlisted)}: no category has such a name.")
    # Scoring keeps weak boxes on purpose, and nearly always fills the cap with them.
    cap, weak, capped = predictor.max_detections, Timing().confidence if predictor.multi_label else 0, 0
    destination = Destination(out, "predict", [SUMMARY, *_WRITERS])
    with destination.writing([SUMMARY, *outputs], files.names, [source] * files.are_labelled) as draft:
        with ExitStack() as stack:
            writers = [stack.enter_context(_WRITERS[name](draft / name, ids)) for name in outputs]
            shown = tqdm(predictor.stream(files), "Predicting", len(files), unit="image", disable=None)
            for picture, image, boxes in shown:
                for write in writers:
                    write(picture, image, boxes)
                summary.images, summary.boxes = summary.images + 1, summary.boxes + len(boxes)
                capped += len(boxes) == cap and bool(boxes[-1, 4] > weak)
        if capped:
            summary.notes.append(f"{capped:,} of the images reached the cap of {cap} boxes. Raise --max-detections.")
        write_json(draft / SUMMARY, vars(summary))
    return summary


def _check_names(files: Files, ids: Ids) -> None:
    """Every image and frame needs an id and a file name of its own."""
    if ids.images is not None and (
        unknown := [f for f in files.names if f.name not in ids.images or f in files.videos]
    ):
        raise InputError(
            f"{unknown[0]} is not an image of the annotations file. Give the file that lists these images."
        )
    owners: dict[tuple[str, int | str], Path] = {}
    for file, name in sorted(files.names.items(), key=lambda item: item[0] not in files.videos):
        keys: list[tuple[str, int | str]] = [("video", name)]
        if file not in files.videos:
            keys = [("name", name), ("id", ids.of(Picture(name, file)))]
            if (frame := re.fullmatch(r"(.*)_\d{6,}", name)) and ("video", frame[1]) in owners:
                keys.append(("video", frame[1]))
        for key in keys:
            if (other := owners.setdefault(key, file)) != file:
                raise InputError(f"{other} and {file} would both be '{key[1]}'. Rename one of them.")


def _place(folder: Path, name: str) -> Path:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def _write_jpeg(path: Path, image: Image) -> None:
    cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tofile(path)


@contextmanager
def _visdrone(folder: Path, ids: Ids) -> Iterator[Writer]:
    def write(picture: Picture, image: Image, boxes: Boxes) -> None:
        _place(folder, f"{picture.name}.txt").write_text(visdrone_text(ids.detections(boxes), ids.categories))

    yield write


@contextmanager
def _coco(file: Path, ids: Ids) -> Iterator[Writer]:
    with writing_coco(file, ids.categories) as add:
        yield lambda picture, image, boxes: add(ids.of(picture), ids.detections(boxes))


@contextmanager
def _yolo(folder: Path, ids: Ids) -> Iterator[Writer]:
    """A whole dataset, with copies of the images, for a labelling tool to open."""

    def write(picture: Picture, image: Image, boxes: Boxes) -> None:
        corners = boxes[:, :4] / np.tile(image.shape[1::-1], 2)
        rows = np.column_stack([boxes[:, 5], (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        # A box on the padding alone is clipped to nothing.
        lines = ("{:.0f} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows if row[3:].min() >= 1e-6)
        _place(folder / "labels", f"{picture.name}.txt").write_text("".join(lines))
        if picture.file and picture.frame_rate is None:
            shutil.copyfile(picture.file, _place(folder / "images", picture.name + picture.file.suffix))
        else:
            _write_jpeg(_place(folder / "images", f"{picture.name}.jpg"), image)

    # JSON is YAML too.
    write_json(folder / "data.yaml", {"train": "images", "names": ids.classes})
    yield write


@contextmanager
def _pictures(folder: Path, ids: Ids) -> Iterator[Writer]:
    """A JPEG for each image, and an MP4 for each video."""
    video, filming = cv2.VideoWriter(), None

    def write(picture: Picture, image: Image, boxes: Boxes) -> None:
        nonlocal filming
        labels = boxes[:, 5].astype(int).tolist()
        colours, names = [class_colour(label) for label in labels], [ids.classes[label] for label in labels]
        drawn = draw_boxes(image, boxes[:, :4], colours, names, boxes[:, 4].tolist())
        if picture.frame_rate is None:
            _write_jpeg(_place(folder, f"{picture.name}.jpg"), drawn)
            return
        if picture.file != filming:
            video.release()
            filming, path = picture.file, _place(folder, f"{picture.name.rpartition('_')[0]}.mp4")
            if not video.open(str(path.absolute()), video.fourcc(*"mp4v"), picture.frame_rate, drawn.shape[1::-1]):
                raise InputError(f"{picture.file} cannot be written again as MP4. Predict with --no-pictures.")
        video.write(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR))

    try:
        yield write
    finally:
        video.release()


_WRITERS = {VISDRONE: _visdrone, COCO: _coco, YOLO: _yolo, PICTURES: _pictures}
