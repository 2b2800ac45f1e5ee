"""This machine's processors, and the locks that keep other work off one while it is timed.

A device is written as PyTorch writes it: `cpu`, `cuda` or `cuda:N`. Nothing here imports torch.
"""

import ctypes
import fcntl
import platform
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from detlab.errors import InputError
from detlab.study import machine

_MAKERS = {"nvidia", "tesla", "geforce", "r", "tm"}


class Gpu(NamedTuple):
    name: str
    uuid: str


@cache
def gpus() -> list[Gpu]:
    """Asked of the CUDA driver, since `nvidia-smi` may number the cards differently from PyTorch."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for index in range(count.value):
        handle, name, identity = ctypes.c_int(), ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        driver.cuDeviceGet(ctypes.byref(handle), index)
        driver.cuDeviceGetName(name, len(name), handle)
        driver.cuDeviceGetUuid(identity, handle)
        found.append(Gpu(name.value.decode(), f"GPU-{uuid.UUID(bytes=identity.raw)}"))
    return found


def cpu_name() -> str:
    # ARM boards have a `Model` line instead of a `model name`.
    named = re.search(r"^(?:model name|Model)\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1].strip() if named else platform.machine()


def number(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def gpu(device: str) -> Gpu:
    return gpus()[number(device)]


def present() -> list[str]:
    return ["cpu", *(f"cuda:{index}" for index in range(len(gpus())))]


def require(device: str, source: str) -> str:
    """The device, if this machine has it. `source` is the setting that named it."""
    if ("cuda:0" if device == "cuda" else device) not in present():
        raise InputError(f"{source}: this machine has no device '{device}'. Choose from: {', '.join(present())}.")
    return device


def torch_device() -> str:
    """Where PyTorch runs: DETLAB_DEVICE, else a GPU if there is one."""
    return require(machine.DEVICE.get() or ("cuda" if gpus() else "cpu"), machine.DEVICE.name)


def describe(device: str) -> str:
    """The hardware's own name, such as `Tesla T4`."""
    return cpu_name() if device == "cpu" else gpu(device).name


def same_hardware(one: str, other: str) -> bool:
    """Whole names must agree, the maker aside: `T4` is a `Tesla T4`, and neither is a `T4G` or a `T400`."""
    words = [[word for word in re.findall(r"\w+", name.lower()) if word not in _MAKERS] for name in (one, other)]
    return words[0] == words[1]


def using(device: str) -> AbstractContextManager[None]:
    """Share a device with other work, once nothing is being timed on it. Plain `cuda` stands for every GPU."""
    return _holding(device, fcntl.LOCK_SH, "a timing")


def alone(device: str) -> AbstractContextManager[None]:
    """Have a device to oneself. Inside `using` it would wait for ever."""
    return _holding(device, fcntl.LOCK_EX, "other work")


@contextmanager
def _holding(device: str, mode: int, awaited: str) -> Iterator[None]:
    # Work on a GPU loads the CPU too. Everyone locks the CPU first, so no two can wait for each other.
    locks = {"cpu": mode if device == "cpu" else fcntl.LOCK_SH}
    if device != "cpu":
        locks |= dict.fromkeys(sorted(card.uuid for card in (gpus() if device == "cuda" else [gpu(device)])), mode)
    # A cache on a network drive is shared by machines that do not disturb each other.
    folder = machine.cache_folder() / "locks" / platform.node()
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        for name, kind in locks.items():
            lock = held.enter_context((folder / name).open("a+"))
            try:
                fcntl.flock(lock, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for {awaited} on {name} to finish", file=sys.stderr, flush=True)
                fcntl.flock(lock, kind)
        yield
