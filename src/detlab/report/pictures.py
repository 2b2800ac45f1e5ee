"""The example images, with boxes or heat maps on them."""

import io
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont

from detlab.report.cells import counted
from detlab.report.charts import Figure, short
from detlab.report.findings import Scored
from detlab.score.error_analysis import Box
from detlab.score.examples import PROBES, Example, Examples

TRUTH, IGNORED, FOUND, FALSE, MISSED = "#ffffff", "#98a2b3", "#22d3ee", "#ff3d71", "#ffd60a"
FEW_BOXES = 24
HEAT_FRAME = (480, 480)


def _figure(image: Image.Image, name: str, title: str, caption: str) -> Figure:
    image.save(stream := io.BytesIO(), "JPEG", quality=82)
    return Figure(name, title, caption, {"jpg": stream.getvalue()})


def _drawn(
    path: Path, example: Example, classes: list[str], layers: dict[str, Sequence[tuple[Box, int | None]]]
) -> Image.Image:
    with Image.open(path) as stored:
        image = stored.convert("RGB")
    pen, zoom, font = ImageDraw.Draw(image), image.width / example.size[0], ImageFont.load_default(22)
    few = sum(map(len, layers.values())) <= FEW_BOXES
    for colour, boxes in layers.items():
        for box, label in boxes:
            left, top, width, height = (zoom * side for side in box)
            pen.rectangle((left, top, left + max(width, 0), top + max(height, 0)), outline=colour, width=2 + few)
            if few and label is not None:
                # A false box often lies on a true one, so its name goes underneath.
                line = top + height + 2 if colour == FALSE else max(top - 28, 0)
                pen.text((left, line), short(classes[label]), colour, font, stroke_width=2, stroke_fill="black")
    return image


def predictions(folder: Path, models: list[Scored], classes: list[str]) -> list[Figure]:
    """For each example, the truth and then each model."""
    figures = []
    for place, example in enumerate(Examples.read(folder).images):
        path = folder / f"{place}.jpg"
        image = _drawn(
            path, example, classes, {IGNORED: [(box, None) for box in example.ignored], TRUTH: example.objects}
        )
        caption = f"{counted(len(example.objects), 'object')} in {PurePosixPath(example.file).name}"
        figures.append(_figure(image, f"truth-{place}", "Truth", caption))
        for model in models:
            seen = model.diagnosis.examples[place]
            image = _drawn(path, example, classes, {FALSE: seen.false, MISSED: seen.missed, FOUND: seen.found})
            caption = f"{len(seen.found)} found, {len(seen.missed)} missed, {len(seen.false)} false"
            figures.append(_figure(image, f"predictions-{model.result.name}-{place}", model.label, caption))
    return figures


def heat_maps(folder: Path, models: list[Scored]) -> list[Figure]:
    figures = []
    for place in range(len(Examples.read(folder).images)):
        with Image.open(folder / f"{place}.jpg") as stored:
            image = stored.convert("RGB")
        image.thumbnail(HEAT_FRAME)
        figures.append(_figure(image, f"example-{place}", "Image", ""))
        for model in models:
            with np.load(model.scores / PROBES) as probes:
                heat = Image.fromarray(probes[f"heat{place}"]).resize(image.size, Image.Resampling.BICUBIC)
            colours = Image.fromarray(colormaps["turbo"](np.asarray(heat), bytes=True)[..., :3])
            name = f"eigen-cam-{model.result.name}-{place}"
            figures.append(_figure(Image.blend(image, colours, 0.5), name, model.label, ""))
    return figures
