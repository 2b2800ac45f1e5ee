"""Runs stages on this machine, each with its own GPU or its share of the cores."""

import os
import queue
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import psutil
from prefect.futures import PrefectFuture
from prefect.states import State
from prefect.task_runners import ThreadPoolTaskRunner

from detlab.flows.graph import kind_of
from detlab.flows.processes import Child
from detlab.flows.tasks import Stopped, follow_stage, stage_task
from detlab.stages.identity import Trainings
from detlab.stages.inputs import TRAININGS
from detlab.study import devices, machine
from detlab.study.lab import Lab
from detlab.study.schema import Study

TRAINING_BYTES = 6 << 30
"""Memory allowed for each CPU training when choosing how many run at once."""


@dataclass(frozen=True)
class Share:
    threads: int
    gpu: str | None
    """Its UUID, which means the same card whatever CUDA_VISIBLE_DEVICES was before."""

    @property
    def variables(self) -> dict[str, str]:
        card = {"CUDA_VISIBLE_DEVICES": self.gpu, machine.DEVICE.name: "cuda:0"} if self.gpu else {}
        return {machine.THREADS.name: str(self.threads), **card}


def default_jobs(cores: int, threads: int | None, gpus: list[str], memory: int) -> int:
    """One for each GPU. On a CPU, several small trainings use the cores better than one wide one."""
    if gpus:
        return len(gpus)
    wanted = cores // threads if threads else min(cores, max(2, cores // 4))
    return max(1, min(wanted, memory // TRAINING_BYTES))


def training_shares(count: int, cores: int, threads: int | None, gpus: list[str]) -> list[Share]:
    """`threads` is a person's choice for each stage. More trainings than GPUs share the cards in turn."""
    return [Share(threads or max(1, cores // count), gpus[slot % len(gpus)] if gpus else None) for slot in range(count)]


class LocalStages:
    """Runs each stage as `dvc repro --single-item`, and stops them all when its `with` block ends."""

    def __init__(self, lab: Lab, study: Study, jobs: int | None) -> None:
        self._lab, self._study = lab, study
        self._cores, self._gpus = len(os.sched_getaffinity(0)), _usable_gpus()
        # Importing detlab sets the variable to every core, so only a smaller number is a person's choice.
        self._threads = machine.threads() if machine.threads() < self._cores else None
        memory = psutil.virtual_memory().total
        self._jobs = (
            1 if machine.TORCHRUN.get() else jobs or default_jobs(self._cores, self._threads, self._gpus, memory)
        )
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
        for share in training_shares(min(self._jobs, max(due, 1)), self._cores, self._threads, self._gpus):
            shares.put(share)
        return shares


def _usable_gpus() -> list[str]:
    """Empty on a CPU, and where `torchrun` hands the cards out."""
    device = devices.torch_device()
    if device == "cpu" or machine.TORCHRUN.get():
        return []
    return [card.uuid for card in (devices.gpus() if device == "cuda" else [devices.gpu(device)])]
