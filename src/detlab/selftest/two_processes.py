"""The check of a training under `torchrun`. Each of its processes runs this file."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
import torch.distributed as distributed

from detlab.selftest.outcome import Failed, Skipped
from detlab.selftest.scenes import make_trainer, scenes
from detlab.study import devices, machine
from detlab.study.workers import end_with_parent

LONGEST = 300
"""Seconds. Cards that cannot reach each other make NCCL wait without a message."""


def check(scratch: Path) -> str:
    on_cpu = devices.torch_device() == "cpu"
    if not on_cpu and len(devices.gpus()) < 2:
        raise Skipped("needs two cards")
    scenes(scratch)
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m", __name__]
    with (log := scratch / "torchrun.log").open("w") as output:
        launcher = subprocess.Popen(
            [*command, str(scratch)],
            env=os.environ | {machine.THREADS.name: "1"},
            stdout=output,
            stderr=subprocess.STDOUT,
            preexec_fn=partial(end_with_parent, signal.SIGTERM),
        )
    try:
        launcher.wait(LONGEST)
    except subprocess.TimeoutExpired:
        launcher.terminate()  # torchrun then ends its processes.
        launcher.wait()
        raise Failed(
            f"no result after {LONGEST} s. If the cards cannot reach each other, try NCCL_P2P_DISABLE=1"
        ) from None
    if launcher.returncode:
        lines = log.read_text(errors="replace").splitlines()
        raise Failed("\n".join([line for line in lines if "Error" in line][:5] or lines[-5:]))
    one, other = (torch.load(scratch / f"rank-{rank}.pt", "cpu") for rank in range(2))
    if not all(map(torch.equal, one["end"], other["end"])):
        raise Failed("the two processes ended with different weights")
    if all(map(torch.equal, one["start"], one["end"])):
        raise Failed("no weight changed")
    return f"two {'CPU processes' if on_cpu else 'cards'} ended with the same weights"


def _train(scratch: Path) -> None:
    trainer = make_trainer(scratch, mode="distilled", epochs=10, batch=4, nominal_batch=4)
    start = [value.detach().clone() for value in trainer.optimizer.parameters]
    list(trainer.train(scratch / "two-processes"))
    torch.save({"start": start, "end": trainer.optimizer.parameters}, scratch / f"rank-{trainer.hardware.rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    _train(Path(sys.argv[1]))
