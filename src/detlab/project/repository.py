"""The lab as DVC sees it. This and `plan` hold every use of DVC's graph, whose version pyproject.toml pins."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from detlab.errors import InputError
from detlab.stages.parents import parent_folders
from detlab.study import dag
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.tracking.credentials import redact


@contextmanager
def open_project(lab: Lab, study: Study | None = None) -> Iterator[Any]:
    """DVC's `Repo`, with dvc.yaml and dvc.lock read. Given the study, dvc.yaml first gets its runs' dependencies."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    if study:
        dag.set_starts(lab, parent_folders(lab, study))
    try:
        repo = Repo(str(lab.root))
        repo.index.check_graph()
    except DvcException as error:
        fix = " Delete dvc.lock: DVC's cache still has the results." if "dvc.lock" in str(error) else ""
        raise InputError(redact(f"DVC cannot read this lab: {str(error).rstrip('.')}.{fix}")) from None
    with repo:
        yield repo
