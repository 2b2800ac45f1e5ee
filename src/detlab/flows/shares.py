"""How one machine's cores and GPUs are divided among trainings."""

from dataclasses import dataclass

from detlab.study import machine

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
