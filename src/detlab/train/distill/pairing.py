"""Which of a student's maps imitates which of its teacher's. Needs no torch."""

import math
from typing import NamedTuple

from detlab.errors import InputError


class Pairing(NamedTuple):
    """Positions among the maps of one part, `backbone` or `neck`."""

    part: str
    student: int
    teacher: int


def stride_ratio(zoom: float) -> int:
    """A teacher that sees an image `zoom` times as large finds each object at a stride that is this much coarser."""
    return int(2 ** round(math.log2(zoom)))


def pair_levels(student: dict[str, list[int]], teacher: dict[str, list[int]], part: str, zoom: float) -> list[Pairing]:
    """Pair one part's maps whose cells cover the same piece of the image, given each part's strides."""
    wanted, other = [stride * stride_ratio(zoom) for stride in student[part]], teacher[part]
    return [Pairing(part, index, other.index(stride)) for index, stride in enumerate(wanted) if stride in other]


def pair_maps(
    student: dict[str, list[int]], teacher: dict[str, list[int]], parts: tuple[str, ...], zoom: float = 1
) -> list[Pairing]:
    """Pair the maps of every part that is distilled. Refuses a part in which none match."""
    pairings = []
    for part in parts:
        if not (shared := pair_levels(student, teacher, part, zoom)):
            larger = f" on an image {zoom:.2g} times as large" if zoom > 1 else ""
            raise InputError(
                f"teacher: its {part} has maps at strides {teacher[part]}{larger}, and the student's at "
                f"{student[part]}, so none match. Choose another teacher, or other `distill.maps`."
            )
        pairings += shared
    return pairings
