"""Detections in the files that the benchmarks take: a folder of VisDrone text files, or one COCO JSON list."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from detlab.data.record import Detections, Split
from detlab.errors import InputError
from detlab.files import replacing

SUMMARY, VISDRONE, COCO = "prediction.json", "visdrone", "coco.json"
"""Their names in the folder that `detlab predict` writes."""
LARGEST = 1e9
"""No image is this many pixels wide. Far beyond it, areas overflow."""
_ROW = "left,top,width,height,score,category,-1,-1"


class ResultFiles(NamedTuple):
    detections: Detections
    missing: list[str]
    """The images that have no file, and so no detections."""


def read_results(path: Path, split: Split, class_ids: list[int]) -> ResultFiles:
    if path.is_dir():
        return read_visdrone(path, split, class_ids)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a folder of VisDrone text files, or a COCO results file.")
    return ResultFiles(read_coco(path, split, class_ids), [])


class _Summary(msgspec.Struct):
    classes: dict[int, str]


def result_classes(path: Path) -> dict[int, str] | None:
    """The name of each category id, where `detlab predict` wrote these results. Other tools' files hold ids alone."""
    summary = path.absolute().parent / SUMMARY
    if path.absolute().name not in (VISDRONE, COCO) or not summary.is_file():
        return None
    try:
        return msgspec.json.decode(_text(summary), type=_Summary).classes
    except msgspec.DecodeError as error:
        raise InputError(
            f"{summary} does not name the results' classes: {error}. Predict again, or remove it."
        ) from None


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: {error}. Save it as UTF-8.") from None


def _checked(rows: NDArray[np.float64], class_ids: list[int], place: Callable[[int], str]) -> NDArray[np.float64]:
    """Rows of left, top, width, height, confidence and category id, with the id turned into a class index."""
    known = ", ".join(map(str, class_ids)) if len(class_ids) <= 20 else f"{min(class_ids)} … {max(class_ids)}"
    faults = {
        f"every number must be finite and under {LARGEST:g}": ~(np.abs(rows[:, :5]) < LARGEST).all(1),
        "a width or height is negative. A box is left, top, width, height": (rows[:, 2:4] < 0).any(1),
        f"there is no such category. The ids are: {known}": ~np.isin(rows[:, 5], class_ids),
    }
    for message, wrong in faults.items():
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(f"{place(row)}: {','.join(f'{value:g}' for value in rows[row])}: {message}.")
    order = np.argsort(class_ids)
    return np.column_stack([rows[:, :5], order[np.searchsorted(class_ids, rows[:, 5], sorter=order)]])


def _detections(images: NDArray[np.int64], rows: NDArray[np.float64]) -> Detections:
    return Detections(images, rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))


def _numbers(lines: list[str]) -> NDArray[np.float64]:
    if not lines:
        return np.empty((0, 6))
    rows = np.loadtxt(lines, comments=None, delimiter="," if "," in lines[0] else None, ndmin=2)
    if rows.shape[1] not in (6, 8):
        raise ValueError
    return rows[:, :6]


def _read_text_file(path: Path, class_ids: list[int]) -> NDArray[np.float64]:
    lines = {number: kept for number, line in enumerate(_text(path).split("\n"), 1) if (kept := line.rstrip(", \t"))}

    def row(number: int) -> NDArray[np.float64]:
        try:
            return _numbers([lines[number]])
        except ValueError:
            written = lines[number][:80]
            raise InputError(f"{path}:{number}: {written!r} is not a detection. Write the numbers {_ROW}.") from None

    try:
        rows = _numbers(list(lines.values()))
    except ValueError:
        rows = np.vstack([row(number) for number in lines])
    return _checked(rows, class_ids, lambda place: f"{path}:{list(lines)[place]}")


def _stems(split: Split) -> list[str]:
    stems = [PurePosixPath(file).stem for file in split.files]
    if len(set(stems)) < len(stems):
        raise InputError("Two images share a name, so text files cannot tell them apart. Use COCO JSON results.")
    return stems


def read_visdrone(folder: Path, split: Split, class_ids: list[int]) -> ResultFiles:
    files = {
        path.stem: path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() == ".txt" and not path.name.startswith("._")
    }
    if not files:
        raise InputError(f"{folder} holds no .txt files. Give the folder that has one for each image.")
    stems = _stems(split)
    if unknown := sorted(files.keys() - set(stems)):
        raise InputError(
            f"{files[unknown[0]]}: the ground truth has no such image. Remove the file, or give its own split."
        )
    found = [_read_text_file(files[stem], class_ids) if stem in files else np.empty((0, 6)) for stem in stems]
    images = np.repeat(np.arange(len(stems)), [len(rows) for rows in found])
    return ResultFiles(_detections(images, np.vstack(found)), [stem for stem in stems if stem not in files])


class _CocoRow(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float


def read_coco(path: Path, split: Split, class_ids: list[int]) -> Detections:
    try:
        entries = msgspec.json.decode(_text(path), type=list[_CocoRow], strict=False)
        rows = np.array([(*entry.bbox, entry.score, entry.category_id) for entry in entries], float).reshape(-1, 6)
    except (msgspec.DecodeError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{path} is not a COCO results file: {error}. Write a list of objects with image_id, category_id, bbox "
            "and score; for VisDrone text files, give their folder."
        ) from None
    # Tools write one id as 139, "139" or "000000000139".
    places = {image_id(id): place for place, id in enumerate(split.ids)} | {id: i for i, id in enumerate(split.ids)}
    named = {id: places.get(id, places.get(image_id(id), -1)) for id in {entry.image_id for entry in entries}}
    images = np.array([named[entry.image_id] for entry in entries], np.int64)
    if (images < 0).any():
        row = int(images.argmin())
        raise InputError(
            f"{path}: $[{row}]: the ground truth has no image {entries[row].image_id!r}. "
            "Give the split that was detected on."
        )
    return _detections(images, _checked(rows, class_ids, lambda place: f"{path}: $[{place}]"))


def image_id(name: int | str) -> int | str:
    """COCO's files are named for their ids, so a name of digits is a number."""
    return int(name) if isinstance(name, str) and re.fullmatch("[0-9]{1,18}", name) else name


def visdrone_text(detections: Detections, class_ids: Sequence[int | None]) -> str:
    """One image's detections, best first."""
    return "".join(
        "{:.3f},{:.3f},{:.3f},{:.3f},".format(*detections.boxes[row])
        + f"{detections.scores[row]:.9g},{class_ids[detections.labels[row]]},-1,-1\n"
        for row in np.argsort(-detections.scores, kind="stable")
    )


@contextmanager
def writing_coco(path: Path, class_ids: Sequence[int | None]) -> Iterator[Callable[[int | str, Detections], None]]:
    """Yield a function that adds one image's detections to the file, under the image's id."""
    with replacing(path) as draft, draft.open("w") as file:
        separator = ""

        def add(image: int | str, found: Detections) -> None:
            nonlocal separator
            rows = zip(found.labels.tolist(), found.boxes.round(3).tolist(), found.scores.tolist(), strict=True)
            if entries := [
                {"image_id": image, "category_id": class_ids[label], "bbox": box, "score": score}
                for label, box, score in rows
            ]:
                file.write(separator + json.dumps(entries, allow_nan=False)[1:-1])
                separator = ",\n"

        file.write("[")
        yield add
        file.write("]\n")
