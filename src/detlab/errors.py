"""Faults that the user can fix. Commands print them with no traceback and exit with status 2."""

import difflib
import math
from collections.abc import Iterable, Mapping

BAD_INPUT = 2


class InputError(ValueError):
    """The message names the file, line or key, and the fix. Running again unchanged cannot help."""


def refuse_newer(found: int, known: int, what: object) -> None:
    """`found` is a stored thing's format version, and `known` the latest that this detlab reads."""
    if found > known:
        raise InputError(f"{what} was written by a newer detlab (format {found}). Upgrade detlab.")


def require_positive(options: Mapping[str, float | None]) -> None:
    """`options` are a command's, by name. None stands for one that was not given."""
    for option, value in options.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{option} {value:g}: give a number above 0.")


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the valid name closest to a wrong one."""
    names = sorted(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
