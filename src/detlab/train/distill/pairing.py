"""Which of a student's maps imitates which of its teacher's. Needs no torch."""

from typing import NamedTuple

from detlab.errors import InputError
from detlab.study.distill import DistillSettings


class Pairing(NamedTuple):
    """Positions among the maps of one part, `backbone` or `neck`."""

    part: str
    student: int
    teacher: int


def pair_levels(student: dict[str, list[int]], teacher: dict[str, list[int]], part: str) -> list[Pairing]:
    """Pair one part's maps of equal stride, given each part's strides."""
    own, other = student[part], teacher[part]
    return [Pairing(part, index, other.index(stride)) for index, stride in enumerate(own) if stride in other]


def pair_maps(student: dict[str, list[int]], teacher: dict[str, list[int]], settings: DistillSettings) -> list[Pairing]:
    """Pair the maps of every part that is distilled. Refuses a part in which none match."""
    pairings = []
    for part in settings.parts:
        if not (shared := pair_levels(student, teacher, part)):
            raise InputError(
                f"teacher: its {part} has maps at strides {teacher[part]}, and the student's at {student[part]}, so "
                "none match. Choose another teacher, or other `distill.maps`."
            )
        pairings += shared
    return pairings
