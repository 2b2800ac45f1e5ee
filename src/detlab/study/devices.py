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

_MAKERS = {"nvidia", "tesla", "geforce", "quadro", "r", "tm"}
_VARIANT = re.compile(r"sxm\d*|pcie|nvl|\d+gb|hbm\d*e?|blackwell|server|workstation|edition")
"""Words for a card's socket, memory or edition, which people and Ray leave out of its name."""
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # From cuda.h.


class Gpu(NamedTuple):
    name: str
    uuid: str
    capability: tuple[int, int] = (0, 0)
    """CUDA's compute capability, such as (7, 5) for a T4."""


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA version that the NVIDIA driver supports, such as (12, 4); None without a driver."""
    version = ctypes.c_int()
    if not (driver := _driver()) or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return version.value // 1000, version.value % 1000 // 10


@cache
def gpus() -> list[Gpu]:
    """Asked of the CUDA driver, since `nvidia-smi` may number the cards differently from PyTorch."""
    driver, count = _driver(), ctypes.c_int()
    if not driver or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for index in range(count.value):
        handle, name, identity = ctypes.c_int(), ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        driver.cuDeviceGet(ctypes.byref(handle), index)
        driver.cuDeviceGetName(name, len(name), handle)
        driver.cuDeviceGetUuid(identity, handle)
        major, minor = ctypes.c_int(), ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, handle)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, handle)
        found.append(Gpu(name.value.decode(), f"GPU-{uuid.UUID(bytes=identity.raw)}", (major.value, minor.value)))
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


def _words(name: str) -> tuple[list[str], set[str]]:
    """The words of a name that say its model, and those that say which variant of that model it is."""
    words = re.findall(r"\w+", re.sub(r"\b(\d+) ?gb?\b", r"\1gb", name.lower()))
    variant = set(filter(_VARIANT.fullmatch, words))
    return [word for word in words if word not in variant and word not in _MAKERS], variant


def same_hardware(one: str, other: str) -> bool:
    """Whole names must agree, the maker aside: `T4` is a `Tesla T4`, and neither is a `T4G` or a `T400`."""
    return _words(one) == _words(other)


def matches(asked: str, name: str) -> bool:
    """Whether the card that the driver calls `name` is one that a target's `device` asks for.

    `A100` is any A100, such as an `NVIDIA A100-SXM4-40GB`. `A100 80GB` is not that one.
    """
    (model, variant), (own_model, own_variant) = _words(asked), _words(name)
    return model == own_model and variant <= own_variant


def same_model(one: str, other: str) -> bool:
    """Whether two names agree but for the variant. Ray's label for a card, such as `A100`, tells no more."""
    return _words(one)[0] == _words(other)[0]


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
            held.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # Closing is not enough while a forked worker has the file.
        yield
