"""What the report needs of the validation images, stored so that it can be made where the images are absent."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from detlab.data.record import Split
from detlab.files import write_json, write_text
from detlab.score.error_analysis import Box, analyse
from detlab.score.influence import INFLUENCE, influence
from detlab.score.result import DETECTIONS
from detlab.score.thresholds import store_matches
from detlab.study.evaluate import EvaluateSettings

if TYPE_CHECKING:
    from detlab.score.evaluation import Evaluation

INDEX = "examples.json"
ERROR_ANALYSIS = "diagnosis.json"
PROBES = "probes.npz"
"""Beside each model's scores: `heat0`, `heat1` … for the examples, and `channels` if it has gates."""
CROWDING = (0.35, 0.65, 0.9)
EXAMPLE_FRAME, WORST_FRAME, CROP_FRAME = (480, 480), (1360, 1020), (240, 240)


def choose(split: Split) -> list[int]:
    """From sparse to crowded, by the ground truth alone, so that no model's luck picks them."""
    counts = np.bincount(split.owners[~split.ignored], minlength=len(split))
    ranked = [image for image in np.argsort(counts, kind="stable").tolist() if counts[image]]
    return list(dict.fromkeys(ranked[int(share * len(ranked))] for share in CROWDING)) if ranked else []


def store(folder: Path, key: str, split: Split, images: Path) -> None:
    """The examples that every model's heat maps are drawn on: `0.jpg`, `1.jpg` and so on."""
    from detlab.data.images import read_image

    files = [split.files[image] for image in choose(split)]
    for place, file in enumerate(files):
        _save(folder / f"{place}.jpg", read_image(images / file), EXAMPLE_FRAME)
    write_json(folder / INDEX, {"key": key, "images": files})


def crop_around(box: Box, size: NDArray[np.int64]) -> tuple[int, int, int, int]:
    """x1, y1, x2, y2 of a square that shows a box and its surroundings, in an image of this width and height."""
    sides = np.minimum(round(max(2.5 * max(box[2:]), 48)), size)
    corner = (np.add(box[:2], np.divide(box[2:], 2)) - sides / 2).clip(0, size - sides).round().astype(int)
    left, top, right, bottom = np.append(corner, corner + sides).tolist()
    return left, top, right, bottom


def store_analysis(folder: Path, evaluation: "Evaluation", images: Path, settings: EvaluateSettings) -> None:
    """Beside one model's scores: its detections, thresholds, influences and errors, with the images that show them."""
    from detlab.data.images import read_image
    from detlab.score.protocols import PROTOCOLS

    split, found, classes = evaluation.truth, evaluation.detections, evaluation.classes
    np.savez(folder / DETECTIONS, **vars(found))
    influences = {name: influence(split, found, len(classes), name, evaluation.format) for name in PROTOCOLS}
    np.savez(folder / INFLUENCE, allow_pickle=False, **influences)
    if evaluation.predictions:
        store_matches(folder, split, evaluation.predictions, classes, settings)
    errors = analyse(split, found, classes, settings.max_detections)
    write_text(folder / ERROR_ANALYSIS, errors.model_dump_json())
    for place, image in enumerate(errors.worst_images):
        _save(folder / f"worst-{place}.jpg", read_image(images / split.files[image]), WORST_FRAME)
    for place, error in enumerate(errors.label_errors):
        left, top, right, bottom = crop_around(error.box, split.sizes[error.image])
        _save(folder / f"label-{place}.jpg", read_image(images / error.file)[top:bottom, left:right], CROP_FRAME)


def _save(path: Path, pixels: NDArray[np.uint8], frame: tuple[int, int]) -> None:
    """Shrinks to fit the frame. A small image is stored as it is, and enlarged when it is drawn on."""
    from PIL import Image

    picture = Image.fromarray(pixels)
    picture.thumbnail(frame)
    picture.save(path, quality=88)
