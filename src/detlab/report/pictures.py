"""Validation images with errors, doubtful labels or heat maps on them."""

import io
from pathlib import Path, PurePosixPath

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

from detlab.data import drawing
from detlab.data.record import NO_CLASS, Detections, Split
from detlab.files import read_json
from detlab.report.cells import counted
from detlab.report.charts import Figure, short
from detlab.report.findings import Scored
from detlab.score import examples, matching
from detlab.score.error_analysis import outcome_at
from detlab.score.matching import Floats, Indices
from detlab.score.result import DETECTIONS

COLOURS: dict[str, drawing.Colour] = {
    "object": (255, 255, 255),
    "ignored": drawing.IGNORED,
    "found": (34, 211, 238),
    "missed": (255, 214, 10),
    "false": (255, 61, 113),
}
FEW_BOXES = 24
SMALLEST_SIDE = 720
Layers = dict[str, tuple[Floats, Indices | None]]
"""Under each key of COLOURS, its boxes, and the classes to name them by. The last is drawn on top."""


def _figure(pixels: NDArray[np.uint8] | Image.Image, name: str, title: str, caption: str) -> Figure:
    Image.fromarray(np.asarray(pixels)).save(stream := io.BytesIO(), "JPEG", quality=82)
    return Figure(name, title, caption, {"jpg": stream.getvalue()})


def _opened(path: Path, smallest_side: int) -> Image.Image:
    with Image.open(path) as stored:
        zoom = max(smallest_side / max(stored.size), 1)
        return stored.convert("RGB").resize((round(zoom * stored.width), round(zoom * stored.height)))


def _drawn(image: Image.Image, width: float, layers: Layers, classes: list[str]) -> NDArray[np.uint8]:
    """`width` is the image's in the boxes' pixels."""
    pixels = np.asarray(image)
    few = sum(len(boxes) for boxes, labels in layers.values() if labels is not None) <= FEW_BOXES
    for kind, (boxes, labels) in layers.items():
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) * image.width / width
        names = [short(classes[label]) for label in labels] if few and labels is not None else None
        # A false box often lies on a true one, so its name goes underneath.
        style = {"thickness": 2, "text_size": max(image.size) // 45, "text_below": kind == "false"}
        pixels = drawing.draw_boxes(pixels, corners, COLOURS[kind], names, **style)  # type: ignore[arg-type]
    return pixels


def worst_images(val: Split, model: Scored, beside: list[Scored], classes: list[str]) -> list[Figure]:
    """For each image with most of the model's errors: the ground truth, the models `beside` it, and the model."""
    found = {}
    for each in (*beside, model):
        with np.load(each.scores / DETECTIONS) as stored:
            found[each.label] = Detections(**stored)
    figures = []
    for place, index in enumerate(model.errors.worst_images):
        image, own = _opened(model.scores / f"worst-{place}.jpg", SMALLEST_SIDE), val.select([index])
        layers: Layers = {
            "ignored": (own.boxes[own.ignored & (own.labels != NO_CLASS)], None),
            "object": (own.boxes[~own.ignored], own.labels[~own.ignored]),
        }
        caption = f"{counted(int((~own.ignored).sum()), 'object')} in {PurePosixPath(own.files[0]).name}"
        figures.append(
            _figure(_drawn(image, own.sizes[0, 0], layers, classes), f"truth-{place}", "Ground truth", caption)
        )
        for each in (*beside, model):
            here = matching.take(found[each.label], found[each.label].images == index)
            here.images[:] = 0
            kept, right, missed = outcome_at(own, here, np.array([one.confidence for one in each.errors.classes]))
            layers = {
                "found": (kept.boxes[right], None),
                "missed": (own.boxes[missed], own.labels[missed]),
                "false": (kept.boxes[~right], kept.labels[~right]),
            }
            caption = ", ".join(f"{len(boxes)} {kind}" for kind, (boxes, _) in layers.items())
            pixels = _drawn(image, own.sizes[0, 0], layers, classes)
            figures.append(_figure(pixels, f"predictions-{each.result.name}-{place}", each.label, caption))
    return figures


def label_errors(val: Split, model: Scored) -> list[Figure]:
    figures = []
    for place, error in enumerate(model.errors.label_errors):
        left, top, right, _ = examples.crop_around(error.box, val.sizes[error.image])
        image = _opened(model.scores / f"label-{place}.jpg", max(examples.CROP_FRAME))
        pixels = _drawn(image, right - left, {"false": (np.subtract([error.box], [left, top, 0, 0]), None)}, [])
        caption = "Not labelled" if error.labelled is None else f"Labelled {short(error.labelled)}"
        figures.append(_figure(pixels, f"label-error-{place}", f"{place + 1}. {short(error.detected)}?", caption))
    return figures


def heat_maps(folder: Path, models: list[Scored]) -> list[Figure]:
    figures = []
    for place in range(len(read_json(folder / examples.INDEX)["images"])):
        image = _opened(folder / f"{place}.jpg", max(examples.EXAMPLE_FRAME))
        figures.append(_figure(image, f"example-{place}", "Image", ""))
        for model in models:
            with np.load(model.scores / examples.PROBES) as probes:
                heat = Image.fromarray(probes[f"heat{place}"]).resize(image.size, Image.Resampling.BICUBIC)
            colours = Image.fromarray(colormaps["turbo"](np.asarray(heat), bytes=True)[..., :3])
            name = f"eigen-cam-{model.result.name}-{place}"
            figures.append(_figure(Image.blend(image, colours, 0.5), name, model.label, ""))
    return figures
