"""What this machine can run, and how to get the rest."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from detlab.data import mongodb
from detlab.deploy.runtimes import obstacle
from detlab.errors import InputError
from detlab.files import read_json
from detlab.project.repository import open_project
from detlab.study import devices, machine
from detlab.study.lab import Lab
from detlab.study.targets import Target

LEAST_FREE = 5 * 2**30
_TRY_TORCH = """
import json, torch, torchvision
from detlab.study import devices
from detlab.train.compiling import compile_problem
from detlab.train.cuda import cuda_problem
torchvision.ops.nms(torch.zeros(1, 4), torch.ones(1), 0.5)
cards = {device: cuda_problem(device) for device in devices.present()[1:]}
print(json.dumps([torch.__version__, compile_problem(), cards]))
"""


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    """What was found and, where it is not `ok`, the fix."""
    required: bool = True


def _program(name: str, fix: str) -> Check:
    path = shutil.which(name)
    return Check(name, path is not None, path or f"not on PATH. {fix}")


def _torch_and_gpu() -> Iterator[Check]:
    # In another process, since a broken build can crash on import.
    tried = subprocess.run([sys.executable, "-c", _TRY_TORCH], capture_output=True, text=True)
    if tried.returncode:
        cause = tried.stderr.strip().rpartition("\n")[2]
        yield Check("PyTorch", False, f"{cause}. Install torch and torchvision builds that match each other.")
        return
    version, cannot_compile, cards = json.loads(tried.stdout.splitlines()[-1])
    yield Check("PyTorch", True, version)
    lacking = f"{cannot_compile}, and long GPU trainings are compiled to run faster."
    yield Check("g++", not cannot_compile, lacking if cannot_compile else "torch.compile has its compiler", False)
    for device, problem in cards.items():
        yield Check("GPU", not problem, problem or f"{devices.describe(device)} ({device}) ran a test calculation")
    if not cards:
        yield Check("GPU", False, "none, so trainings run on the CPU. If there is a card, install its driver.", False)


def _database() -> Check:
    if machine.MONGODB.get():
        return Check("MongoDB", True, f"the server in {machine.MONGODB.name}, which was not contacted")
    found = mongodb.find_mongod()
    return Check("MongoDB", found is not None, str(found or f"`detlab browse` needs one. {mongodb.FIX}"), False)


def _space(name: str, folder: Path, fix: str) -> Check:
    if not os.access(folder, os.W_OK):
        return Check(name, False, f"{folder} cannot be written to{fix}")
    free = shutil.disk_usage(folder).free
    return Check(name, free >= LEAST_FREE, f"{free / 2**30:.1f} GiB free in {folder}" + fix * (free < LEAST_FREE))


def _locks(lab: Lab) -> Iterator[Check]:
    """DVC rewrites both files in place, so a kill or a full disk can cut them short."""
    path = lab.root / ".dvc/tmp/rwlock"
    try:
        if path.exists():
            read_json(path)
        yield Check("DVC's lock", True, "readable")
    except ValueError:
        yield Check("DVC's lock", False, f"a killed DVC left {path} cut short. Delete it; it holds no work.")
    try:
        with open_project(lab):
            yield Check("The pipeline", True, "readable")
    except InputError as error:
        yield Check("The pipeline", False, str(error))


def examine() -> Iterator[Check]:
    yield _program("git", "Install git.")
    for name in ("dvc", "detlab"):
        yield _program(name, f"Activate detlab's environment, or add {Path(sys.executable).parent} to PATH.")
    yield from _torch_and_gpu()
    lacking = obstacle(Target(runtime="tensorrt"))
    yield Check("TensorRT", lacking is None, f"{lacking}." if lacking else "installed", required=False)
    yield _database()
    yield _space("Disk for the cache", machine.cache_folder(), f". Make room, or set {machine.CACHE.name}.")
    try:
        lab = Lab.find()
    except InputError:
        return
    yield _space("Disk for the lab", lab.root, ". Free some; `dvc gc --workspace` drops results of earlier studies.")
    yield from _locks(lab)
