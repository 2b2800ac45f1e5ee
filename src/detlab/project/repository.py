"""The lab as DVC sees it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from detlab.errors import InputError
from detlab.study.lab import Lab
from detlab.tracking.credentials import redact


@contextmanager
def open_project(lab: Lab) -> Iterator[Any]:
    """DVC's `Repo`, with dvc.yaml and dvc.lock read."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        repo = Repo(str(lab.root))
        repo.index.check_graph()
    except DvcException as error:
        cure = " Delete dvc.lock: DVC's cache still has the results." if "dvc.lock" in str(error) else ""
        raise InputError(redact(f"DVC cannot read this lab: {str(error).rstrip('.')}.{cure}")) from None
    with repo:
        yield repo
