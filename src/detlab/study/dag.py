"""A lab's copy of dvc.yaml: its version, and the one line that differs from lab to lab."""

import json
import re
from pathlib import Path

from detlab.errors import InputError
from detlab.files import write_text
from detlab.study.lab import Lab

VERSION = 2
"""Stands in the command of `check`, so dvc.lock records it too. Raise it when `detlab upgrade` has work to do."""
OUTDATED = "This lab was made by an earlier detlab. Run `detlab upgrade`: it keeps every model, and trains nothing."
_CHECK = re.compile(r"^\s+cmd: detlab stage check *(\d*) *\r?$", re.MULTILINE)
_STARTS = re.compile(r"^(  - starts_from: )(.*)$", re.MULTILINE)


def version_in(path: Path) -> int | None:
    """Of a dvc.yaml or a dvc.lock; None if it has no `check` stage."""
    found = _CHECK.search(path.read_text(encoding="utf-8")) if path.is_file() else None
    return int(found[1] or 1) if found else None


def is_outdated(lab: Lab) -> bool:
    versions = [version_in(path) or VERSION for path in (lab.dag, lab.lock)]
    if max(versions) > VERSION:
        raise InputError("This lab was made by a newer detlab. Upgrade detlab.")
    return min(versions) < VERSION


def refuse_outdated(lab: Lab) -> None:
    if is_outdated(lab):
        raise InputError(OUTDATED)


def with_starts(text: str, starts: dict[str, str]) -> str:
    """`starts` has, for each training that starts from another, the folder of that one's model."""
    return _STARTS.sub(lambda line: line[1] + json.dumps(starts), text)


def set_starts(lab: Lab, starts: dict[str, str]) -> dict[str, str]:
    """DVC cannot look a run's `weights` up, so those dependencies are written out. Gives the ones that stood there."""
    text = lab.dag.read_text(encoding="utf-8")
    line = _STARTS.search(text)
    try:
        earlier = json.loads(line[2]) if line else {}
    except ValueError:
        earlier = {}
    if (wanted := with_starts(text, starts)) != text:
        write_text(lab.dag, wanted)
    return earlier
