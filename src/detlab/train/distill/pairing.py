"""Which of a student's maps imitates which of its teacher's. Needs no torch."""

from typing import NamedTuple

from detlab.errors import InputError
from detlab.study.distill import DistillSettings


class Pairing(NamedTuple):
    """Positions among the maps of one part, `backbone` or `neck`."""

    part: str
    student: int
    teacher: int


def pair_maps(student: dict[str, list[int]], teacher: dict[str, list[int]], settings: DistillSettings) -> list[Pairing]:
    """Pair the maps of equal stride, given each part's strides."""
    pairings = []
    for part in settings.parts:
        own, taught = student[part], teacher[part]
        shared = [Pairing(part, index, taught.index(stride)) for index, stride in enumerate(own) if stride in taught]
        if not shared:
            raise InputError(
                f"teacher: its {part} has maps at strides {taught}, and the student's at {own}, so none match. "
                "Choose another teacher, or other `distill.maps`."
            )
        pairings += shared
    return pairings
