"""Where and how a training computes: the device, the precision, compilation and the other processes."""

import ctypes
import os
import platform
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as distributed

from detlab.errors import InputError
from detlab.models.detector import Detector
from detlab.study import devices, machine
from detlab.study.train import TrainSettings
from detlab.train.compiling import compiles
from detlab.train.cuda import cuda_problem, gives_nan_in_fp16

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MOST_WORKERS = 8
LONGEST_WAIT = timedelta(hours=12)
"""The other processes wait while the first one validates or compiles. NCCL's default is 10 minutes."""


@dataclass(frozen=True)
class Hardware:
    """What `prepare` chose for one training process."""

    device: torch.device
    precision: str
    compiled: bool
    workers: int
    """Processes that load images; with none, the training process does."""
    rank: int = 0
    processes: int = 1

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.precision != "fp32")

    def __str__(self) -> str:
        threads = f"{torch.get_num_threads()} threads" if self.device.type == "cpu" else ""
        processes = f"{self.processes} processes" if self.processes > 1 else ""
        parts = devices.describe(str(self.device)), threads, processes, "compiled" if self.compiled else ""
        return ", ".join(filter(None, parts))


def prepare(settings: TrainSettings, image_count: int, detector: Detector) -> Hardware:
    """Choose for this machine, and set the process up to match. No choice depends on how far a run has come."""
    device = _own_device()
    on_cpu = device.type == "cpu"
    if on_cpu:
        _keep_freed_memory()
    else:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS is repeatable only with a fixed one.
        if problem := cuda_problem(str(device)):
            raise InputError(problem)
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = not settings.deterministic
        torch.backends.cudnn.allow_tf32 = settings.precision != "fp32"
    torch.use_deterministic_algorithms(on_cpu or settings.deterministic)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    if distributed.is_torchelastic_launched() and not distributed.is_initialized():
        distributed.init_process_group("gloo" if on_cpu else "nccl", timeout=LONGEST_WAIT)
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    precision, compiled = _precision(settings, device, detector), compiles(settings, image_count, device)
    return Hardware(device, precision, compiled, _workers(on_cpu), rank, processes)


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies in bfloat16 itself. Where that is emulated, it is far slower than FP32."""
    if device.type == "cuda":
        return devices.gpu(str(device)).capability >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def _own_device() -> torch.device:
    device = devices.torch_device()
    if device == "cpu":
        return torch.device(device)
    if distributed.is_torchelastic_launched():
        device = devices.require(f"cuda:{os.environ['LOCAL_RANK']}", machine.TORCHRUN.name)
    return torch.device("cuda", devices.number(device))


def _workers(on_cpu: bool) -> int:
    if given := machine.WORKERS.get():
        if not given.isdecimal():
            raise InputError(f"{machine.WORKERS.name} is '{given}'. Set it to a number of processes, or to 0.")
        return int(given)
    # On a CPU a worker only takes a core from the model.
    cores = machine.threads() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if on_cpu else min(MOST_WORKERS, max(cores, 1))


def _precision(settings: TrainSettings, device: torch.device, detector: Detector) -> str:
    # oneDNN's bfloat16 kernel gives a wrong weight gradient for a strided convolution over a single pixel.
    unsound = device.type == "cpu" and detector.shapes.neck[-1].stride > settings.window
    if settings.precision == "bf16" and unsound:
        raise InputError("train.precision: on a CPU, bf16 is wrong for this model at so small a size. Use fp32.")
    if settings.precision != "auto":
        return settings.precision
    if device.type == "cuda":
        return "bf16" if has_bf16(device) else "fp32" if gives_nan_in_fp16(devices.describe(str(device))) else "fp16"
    return "bf16" if detector.gains_from_cpu_bf16 and has_bf16(device) and not unsound else "fp32"


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and every step then faults the same gigabytes in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # From malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(most_mappings, 0)
