"""Whether a training uses `torch.compile`, and what happens where that cannot work."""

import os
import shutil
import sysconfig
from pathlib import Path

import torch

from detlab.errors import InputError
from detlab.study.train import TrainSettings

STEPS_TO_COMPILE = 10_000
"""Compiling takes a few minutes, which a shorter run does not win back."""


def compiles(settings: TrainSettings, image_count: int, device: torch.device) -> bool:
    # Inductor's CPU kernels for BatchNorm and SiLU are no faster than PyTorch's own, and slower in bfloat16.
    pays = device.type != "cpu" and settings.epochs * image_count / settings.batch >= STEPS_TO_COMPILE
    if not (pays if settings.compile is None else settings.compile):
        return False
    if problem := compile_problem() or _trial_compile(device):
        give_up_compiling(settings, problem)
    return not problem


def compile_problem() -> str | None:
    """What `torch.compile` needs and this machine lacks, with the fix."""
    if not shutil.which(os.environ.get("CXX", "g++")):
        return "there is no C++ compiler. Install g++"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "there is no Python.h. Install Python's headers (python3-dev on Debian and Ubuntu)"
    return None


def _trial_compile(device: torch.device) -> str | None:
    """Triton may be absent, or not support this card."""
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # Each tool of the chain has its own.
        return first_line(error)
    return None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".:")


def give_up_compiling(settings: TrainSettings, problem: str) -> None:
    """Go on without `torch.compile`, unless the study asked for it."""
    if settings.compile:
        raise InputError(f"train.compile cannot work here: {problem}. Fix that, or remove train.compile.")
    print(f"Training without torch.compile, which is slower: {problem}.", flush=True)
