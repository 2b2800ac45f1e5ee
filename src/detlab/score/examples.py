"""The few validation images that the report shows, stored so that it can be made where the images are absent."""

from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from detlab.data.record import NO_CLASS, Split
from detlab.files import write_json
from detlab.score.error_analysis import Box

INDEX = "examples.json"
PROBES = "probes.npz"
"""Beside each model's scores: `heat0`, `heat1` … for the examples, and `channels` if it has gates."""
CROWDING = (0.35, 0.65, 0.9)
FRAME = (960, 720)


class Example(BaseModel):
    file: str
    size: tuple[int, int]
    objects: list[tuple[Box, int]]
    ignored: list[Box]


class Examples(BaseModel):
    """The picture of the nth image is `n.jpg` in the same folder."""

    key: str
    images: list[Example]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / INDEX).read_bytes())


def choose(split: Split) -> list[int]:
    """From sparse to crowded, by the truth alone, so that no model's luck picks them."""
    counts = np.bincount(split.owners[~split.ignored], minlength=len(split))
    ranked = [image for image in np.argsort(counts, kind="stable").tolist() if counts[image]]
    return list(dict.fromkeys(ranked[int(share * len(ranked))] for share in CROWDING)) if ranked else []


def store(folder: Path, key: str, split: Split, images: Path) -> None:
    from PIL import Image

    from detlab.data.images import read_image, resize_to_fit

    examples = []
    for place, image in enumerate(choose(split)):
        Image.fromarray(resize_to_fit(read_image(images / split.files[image]), FRAME)).save(
            folder / f"{place}.jpg", quality=90
        )
        own = split.select([image])
        examples.append(
            Example(
                file=own.files[0],
                size=own.sizes[0].tolist(),
                objects=list(zip(own.boxes[~own.ignored].tolist(), own.labels[~own.ignored].tolist(), strict=True)),
                ignored=own.boxes[own.ignored & (own.labels != NO_CLASS)].tolist(),
            )
        )
    write_json(folder / INDEX, Examples(key=key, images=examples).model_dump(mode="json"))
