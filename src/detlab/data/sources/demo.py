"""Seeded aerial scenes, in VisDrone's own layout, that a nano model learns in a minute."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from detlab.data.formats.visdrone import CLASSES, IGNORED_REGION
from detlab.data.images import Image
from detlab.study.data import DemoSettings

SCENES_A_FLIGHT = 8
Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class _Kind:
    name: str
    colour: tuple[int, int, int]
    length: tuple[int, int]
    breadth: tuple[int, int]
    outline: str


_KINDS = (
    _Kind("pedestrian", (245, 225, 50), (10, 14), (9, 12), "oval"),
    _Kind("car", (225, 40, 40), (13, 18), (9, 12), "block"),
    _Kind("van", (245, 245, 245), (15, 20), (10, 13), "block"),
    _Kind("bus", (40, 90, 240), (20, 24), (10, 14), "block"),
    _Kind("motor", (225, 60, 225), (12, 16), (10, 14), "diamond"),
)


def generate(folder: Path, settings: DemoSettings) -> None:
    for side, (split, count) in enumerate({"train": settings.train, "val": settings.val}.items()):
        images, annotations = (folder / f"VisDrone2019-DET-{split}" / part for part in ("images", "annotations"))
        images.mkdir(parents=True)
        annotations.mkdir()
        for index in range(count):
            image, rows = _scene(np.random.default_rng([settings.seed, side, index]), settings.size)
            flight, frame = divmod(index, SCENES_A_FLIGHT)
            name = f"{side}{flight:06}_{frame:05}_d_{index:07}"
            encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
            (images / f"{name}.jpg").write_bytes(encoded.tobytes())
            (annotations / f"{name}.txt").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def _scene(random: np.random.Generator, size: int) -> tuple[Image, list[tuple[int, ...]]]:
    image, taken = _ground(random, size), np.zeros((size, size), np.bool_)
    rows: list[tuple[int, ...]] = []

    def place(width: int, height: int) -> Box | None:
        left, top = (int(random.integers(1, size - side)) for side in (width, height))
        around = taken[top - 1 : top + height + 1, left - 1 : left + width + 1]
        if around.any():
            return None
        around[:] = True
        return left, top, width, height

    if random.random() < 0.3 and (region := place(*map(int, random.integers(20, 32, 2)))):
        _draw_crowd(image, random, region)
        rows.append((*region, 0, IGNORED_REGION, 0, 0))
    for _ in range(round(random.integers(8, 16) * max(0.4, size / 128))):
        kind = _KINDS[random.integers(len(_KINDS))]
        sides = [int(random.integers(*span, endpoint=True)) for span in (kind.length, kind.breadth)]
        if box := place(*(sides if random.random() < 0.5 else sides[::-1])):
            _draw(image, random, kind, box)
            rows.append((*box, 1, CLASSES.index(kind.name) + 1, 0, 0))
    return (image + random.normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8), rows


def _ground(random: np.random.Generator, size: int) -> Image:
    """Fields, roads, trees and roofs, all duller than any object."""
    patches = random.uniform(60, 115, (5, 5, 1)) + random.uniform(-10, 10, (5, 5, 3)) + (0, 10, -8)
    image = cv2.resize(patches.astype(np.uint8), (size, size), interpolation=cv2.INTER_CUBIC)
    for _ in range(2):
        start, end = random.integers(0, size, 2).tolist()
        ends = ((0, start), (size, end)) if random.random() < 0.5 else ((start, 0), (end, size))
        cv2.line(image, *ends, (int(random.integers(65, 95)),) * 3, int(random.integers(8, 16)), cv2.LINE_AA)
    for _ in range(size // 12):
        (x, y), radius = random.integers(0, size, 2).tolist(), int(random.integers(2, 8))
        if random.random() < 0.6:
            cv2.circle(image, (x, y), radius, (35, int(random.integers(70, 110)), 40), -1, cv2.LINE_AA)
        else:
            cv2.rectangle(
                image, (x, y), (x + 3 * radius, y + 2 * radius), (120, 105, int(random.integers(80, 110))), -1
            )
    return image


def _draw(image: Image, random: np.random.Generator, kind: _Kind, box: Box) -> None:
    left, top, width, height = box
    patch = image[top : top + height, left : left + width]
    down, across = np.abs((np.indices((height, width)) + 0.5) / [[[height]], [[width]]] * 2 - 1)
    reach = {"oval": np.hypot(down, across), "block": np.maximum(down, across), "diamond": (down + across) / 1.15}
    colour = (kind.colour + random.uniform(-15, 15, 3)).clip(0, 255)
    patch[reach[kind.outline] <= 1] = colour
    patch[reach[kind.outline] <= 0.35] = colour * 0.55


def _draw_crowd(image: Image, random: np.random.Generator, region: Box) -> None:
    """Objects too small and close to label, which is what VisDrone marks as ignored."""
    left, top, width, height = region
    for _ in range(16):
        x, y = left + int(random.integers(width - 3)), top + int(random.integers(height - 3))
        _draw(image, random, _KINDS[random.integers(len(_KINDS))], (x, y, 4, 4))
