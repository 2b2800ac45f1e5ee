"""Runs stages on this machine, each with its own GPU or its share of the cores."""

import queue
import threading
from functools import cached_property
from typing import Any

from prefect.futures import PrefectFuture
from prefect.states import State
from prefect.task_runners import ThreadPoolTaskRunner

from detlab.flows.graph import kind_of
from detlab.flows.processes import Child
from detlab.flows.tasks import Stopped, follow_stage, stage_task
from detlab.stages.identity import Trainings
from detlab.stages.inputs import TRAININGS
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.study.shares import Share, machine_shares


class LocalStages:
    """Runs each stage as `dvc repro --single-item`, and stops them all when its `with` block ends."""

    def __init__(self, lab: Lab, study: Study, jobs: int | None) -> None:
        self._lab, self._study = lab, study
        self._jobs = len(machine_shares(jobs))
        self._children: list[Child] = []
        self._guard, self._stopped = threading.Lock(), False
        self._runner: Any = ThreadPoolTaskRunner(max_workers=self._jobs)

    def __enter__(self) -> "LocalStages":
        self._runner.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        with self._guard:
            self._stopped = True
        for child in self._children:
            child.release()
        self._runner.__exit__(*error)
        for child in self._children:
            child.stop()

    def submit(self, stage: str, after: list[State[Any]]) -> PrefectFuture[Any]:
        shares = self._shares if kind_of(stage) in TRAININGS else None

        def reproduce() -> None:
            share = shares.get() if shares else None
            try:
                command = ["dvc", "--wait-for-lock", "repro", "--single-item", stage]
                self.run(stage, command, share.variables if share else {})
            finally:
                if shares and share:
                    shares.put(share)

        return self._runner.submit(stage_task(stage, reproduce), {}, after)

    def run(self, stage: str, command: list[str], variables: dict[str, str]) -> None:
        self._lab.refusal(stage).unlink(missing_ok=True)
        with self._guard:
            if not self._stopped:
                self._children.append(child := Child(command, self._lab.root, variables))
        try:
            if not self._stopped:
                follow_stage(child, self._lab, stage)
        finally:
            if self._stopped:
                raise Stopped(f"{stage} was stopped") from None

    @cached_property
    def _shares(self) -> "queue.Queue[Share]":
        """Fixed before the first training, since the number of threads decides a CPU training's last bits."""
        trainings = Trainings(self._lab, self._study, foresee=True)
        due = sum(not (trainings.is_finished(job) or trainings.kept(job)) for job in self._study.jobs)
        shares: queue.Queue[Share] = queue.Queue()
        for share in machine_shares(self._jobs, due):
            shares.put(share)
        return shares
