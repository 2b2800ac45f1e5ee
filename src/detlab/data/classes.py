"""Matches classes by name, wherever two lists of them meet."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from detlab.errors import InputError


def class_key(name: str) -> str:
    """What is left of a name without its case, and with spaces, hyphens and underscores alike."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def list_classes(names: Iterable[str], most: int = 8) -> str:
    """For a message."""
    quoted = [f"'{name}'" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


@dataclass(frozen=True)
class ClassMatch:
    indices: list[int | None]
    """For each source class, its index among the target's; None where the target lacks it."""
    only_source: list[str]
    only_target: list[str]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The source's and the target's index of each class that both have."""
        return [(source, target) for source, target in enumerate(self.indices) if target is not None]


def match_classes(source: Sequence[str], target: Sequence[str]) -> ClassMatch:
    """Pair each source class with the target class of its name. The caller decides what an unmatched class means.

    Names that are spelt alike pair first, so `Car` and `car` stay apart in a dataset that has both.

        >>> match_classes(["Car", "bus"], ["van", "car"])
        ClassMatch(indices=[1, None], only_source=['bus'], only_target=['van'])
    """
    indices: list[int | None] = [None] * len(source)
    for key in (str, class_key):
        taken = set(indices)
        groups: dict[str, tuple[list[int], list[int]]] = {}
        for index, name in enumerate(source):
            if indices[index] is None:
                groups.setdefault(key(name), ([], []))[0].append(index)
        for index, name in enumerate(target):
            if index not in taken and key(name) in groups:
                groups[key(name)][1].append(index)
        for ours, theirs in groups.values():
            if key is class_key and theirs and len(ours) + len(theirs) > 2:
                raise InputError(
                    f"the classes {list_classes(source[i] for i in ours)} cannot be matched one to one with "
                    f"{list_classes(target[i] for i in theirs)}. Spell each class the same on both sides."
                )
            for own, other in zip(ours, theirs, strict=False):
                indices[own] = other
    matched = set(indices)
    return ClassMatch(
        indices,
        [name for name, index in zip(source, indices, strict=True) if index is None],
        [name for index, name in enumerate(target) if index not in matched],
    )
