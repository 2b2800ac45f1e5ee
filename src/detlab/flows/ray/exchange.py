"""Moves stages' inputs and results through the DVC remote. Each verb is a process, since DVC is not thread-safe.

python -m detlab.flows.ray.exchange push [STAGE...]           in the lab
python -m detlab.flows.ray.exchange work STAGE [UPSTREAM...]  in a worker's copy of it
python -m detlab.flows.ray.exchange receive STAGE             in the lab again
"""

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.utils.serialize import load_yaml, modify_yaml

from detlab.files import read_json, remove, write_json
from detlab.flows.ray.remote_resume import resuming_from_remote
from detlab.stages import identity, start
from detlab.stages.inputs import frozen_study
from detlab.study import machine
from detlab.study.lab import Lab
from detlab.tracking.runs.live import Outbox


def record_file(lab: Lab, stage: str) -> Path:
    """A stage's entry in dvc.lock, on its way from a worker to the lab."""
    return lab.state / "received" / f"{stage}.json"


def push(lab: Lab, repo: Any, *stages: str) -> None:
    repo.push(list(stages) or None)


def work(lab: Lab, repo: Any, stage: str, *upstream: str) -> None:
    repo.pull(list(upstream), force=True)
    # What the stage made before, so that one which persists adds only what is missing.
    if any(output.persist and output.hash_info for output in repo.stage.get_target(stage).outs):
        repo.pull([stage], force=True, allow_missing=True)
    for folder in (lab.teachers, lab.models):
        folder.mkdir(parents=True, exist_ok=True)
    start.prepare(lab, study := frozen_study(lab))
    with ExitStack() as stack:
        if not machine.MLFLOW.get():
            # Live curves would go to a database that is deleted with this copy.
            stack.enter_context(Outbox(lab).uploader_lock)
        for job in study.jobs:
            if job.stage == stage and lab.resume.is_relative_to(lab.root):
                stack.enter_context(resuming_from_remote(repo, identity.resume_folder(lab, study, job)))
        repo.reproduce([stage], single_item=True)
        repo.push([stage])
    write_json(record_file(lab, stage), load_yaml(lab.root / "dvc.lock")["stages"][stage])


def receive(lab: Lab, repo: Any, stage: str) -> None:
    with repo.lock, modify_yaml(lab.root / "dvc.lock") as lock:
        lock["stages"][stage] = read_json(record_file(lab, stage))
    repo.pull([stage], force=True)
    repo.stage_cache.save(repo.stage.get_target(stage))
    remove(record_file(lab, stage))
    if stage == "evaluate":
        identity.forget_finished(lab, frozen_study(lab))


def main(verb: str, *stages: str) -> int:
    lab = Lab(Path.cwd())
    verbs: dict[str, Callable[..., None]] = {"push": push, "work": work, "receive": receive}
    try:
        with Repo(str(lab.root), _wait_for_lock=True) as repo:
            verbs[verb](lab, repo, *stages)
    except (DvcException, OSError):
        logging.getLogger("dvc").exception("")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
