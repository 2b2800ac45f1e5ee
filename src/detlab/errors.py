"""Faults that the user can cure. Commands print them with no traceback and exit with status 2."""

import difflib
from collections.abc import Iterable

BAD_INPUT = 2


class InputError(ValueError):
    """The message names the file, line or key, and the cure. Running again unchanged cannot help."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the valid name closest to a wrong one."""
    names = sorted(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
