"""Where and how a training computes: the device, the precision, compilation and the other processes."""

import ctypes
import os
import platform
import shutil
from dataclasses import dataclass

import cv2
import torch
import torch.distributed as distributed

from detlab.errors import InputError
from detlab.models.detector import Detector
from detlab.study import devices, machine
from detlab.study.train import TrainSettings

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
STEPS_TO_COMPILE = 10_000
"""Compiling takes a few minutes, which a GPU repays by the step."""


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    compiled: bool
    workers: int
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
    device = _join_processes(torch.device(devices.torch_device()))
    on_cpu = device.type == "cpu"
    if on_cpu:
        _keep_freed_memory()
    else:
        torch.cuda.set_device(device)
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS is repeatable only with a fixed one.
        torch.backends.cudnn.benchmark = not settings.deterministic
        torch.backends.cudnn.allow_tf32 = settings.precision != "fp32"
    torch.use_deterministic_algorithms(on_cpu or settings.deterministic)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    cv2.setNumThreads(0)

    # On a CPU a reading thread only takes a core from the model.
    workers = int(machine.WORKERS.get() or (0 if on_cpu else min(8, machine.threads())))
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    precision = _precision(settings, device, detector)
    return Hardware(device, precision, _compiles(settings, image_count, on_cpu), workers, rank, processes)


def _join_processes(device: torch.device) -> torch.device:
    if distributed.is_torchelastic_launched():
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        if not distributed.is_initialized():
            distributed.init_process_group("gloo" if device.type == "cpu" else "nccl")
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def _precision(settings: TrainSettings, device: torch.device, detector: Detector) -> str:
    # oneDNN's bfloat16 kernel gives a wrong weight gradient for a strided convolution over a single pixel.
    unsound = device.type == "cpu" and detector.shapes.neck[-1].stride > settings.window
    if settings.precision == "bf16" and unsound:
        raise InputError("train.precision: on a CPU, bf16 is wrong for this model at so small a size. Use fp32.")
    if settings.precision != "auto":
        return settings.precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    gains = detector.gains_from_cpu_bf16 and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if gains and not unsound else "fp32"


def _compiles(settings: TrainSettings, image_count: int, on_cpu: bool) -> bool:
    has_compiler = shutil.which(os.environ.get("CXX", "g++")) is not None
    if settings.compile and not has_compiler:
        raise InputError("train.compile needs a C++ compiler. Install g++, or set train.compile to false.")
    if settings.compile is not None:
        return settings.compile
    # Inductor's CPU kernels for BatchNorm and SiLU are no faster than PyTorch's own, and slower in bfloat16.
    return has_compiler and not on_cpu and settings.epochs * image_count / settings.batch >= STEPS_TO_COMPILE


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and every step then faults the same gigabytes in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # From malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(most_mappings, 0)
