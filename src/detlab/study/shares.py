"""Divides this machine among trainings that run side by side."""

import os
from dataclasses import dataclass

import psutil

from detlab.study import devices, machine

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


def machine_shares(jobs: int | None, due: int | None = None) -> list[Share]:
    """For `jobs` trainings at once, or as many as suit this machine; but for no more than are `due`."""
    cores, gpus = len(os.sched_getaffinity(0)), _usable_gpus()
    # Importing detlab sets the variable to every core, so only a smaller number is a person's choice.
    threads = machine.threads() if machine.threads() < cores else None
    count = 1 if machine.TORCHRUN.get() else jobs or default_jobs(cores, threads, gpus, psutil.virtual_memory().total)
    return training_shares(count if due is None else min(count, max(due, 1)), cores, threads, gpus)


def _usable_gpus() -> list[str]:
    """Empty on a CPU, and where `torchrun` hands the cards out."""
    device = devices.torch_device()
    if device == "cpu" or machine.TORCHRUN.get():
        return []
    return [card.uuid for card in (devices.gpus() if device == "cuda" else [devices.gpu(device)])]
