"""Lists the checks, and runs them in a child process, so that a crash or a broken CUDA context costs one check."""

import os
import platform
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout, suppress
from fnmatch import fnmatchcase
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

from detlab.errors import InputError
from detlab.models.plugin import import_part
from detlab.selftest.outcome import Failed, Skipped
from detlab.study import devices, machine
from detlab.study.targets import RUNTIMES
from detlab.study.workers import fresh_processes

MODELS = "yolo11n", "yolo26n", "yolo-ds-n", "yolo-dos", "drone-n", "retinanet", "faster-rcnn"
"""One of each kind: with NMS, without, gated, with a timm backbone, plain convolutions, and torchvision's two."""
PRECISIONS = "fp32", "bf16", "fp16"
MODES = "plain", "distilled", "muon"
LIBRARIES = (
    *("detlab", "torch", "torchvision", "triton", "ultralytics-opencv-headless", "timm", "onnx", "onnxruntime"),
    *("onnxruntime-gpu", "openvino", "tensorrt-cu12", "tensorrt-cu13", "tensorrt", "nvidia-modelopt"),
)


class Check(NamedTuple):
    """`function(scratch, *arguments)` returns what it found, or raises `Skipped` or anything else."""

    name: str
    function: str
    """As `module:name`, in this package. Only the child process imports it."""
    arguments: tuple[Any, ...] = ()
    slow: bool = False


class Result(NamedTuple):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    seconds: float = 0.0
    traceback: str | None = None


def all_checks() -> list[Check]:
    checks = [Check("card", "training:card"), Check("loader", "training:loader")]
    checks += [Check("/".join(("train", *case)), "training:train", case) for case in product(MODELS, PRECISIONS, MODES)]
    moves = [*((each, each) for each in PRECISIONS), ("cpu", "fp16"), ("fp16", "cpu")]
    checks += [Check(f"resume/{first}-to-{second}", "training:resume", (first, second)) for first, second in moves]
    checks += [Check("two-processes", "two_processes:check"), Check("learn", "exports:learn")]
    for runtime, support in RUNTIMES.items():
        for precision, nms in product(support.precisions, (False, True)[: 1 + support.nms]):
            name = f"export/{runtime}/{precision}" + "-nms" * nms
            checks.append(Check(name, "exports:export", (runtime, precision, nms)))
    checks += [Check(f"compile/{mode}", "training:compiled", (mode,), slow=True) for mode in MODES[:2]]
    return [*checks, Check("speed", "epoch_time:check", slow=True)]


def select(patterns: Sequence[str]) -> list[Check]:
    """The checks whose name, or its first parts, fit a pattern such as `export` or `train/*/fp16`; all for none."""

    def fits(check: Check, pattern: str) -> bool:
        return fnmatchcase(check.name, pattern) or fnmatchcase(check.name, f"{pattern.rstrip('/')}/*")

    checks = all_checks()
    for pattern in patterns:
        if not any(fits(check, pattern) for check in checks):
            groups = dict.fromkeys(check.name.partition("/")[0] for check in checks)
            raise InputError(f"--only: no check fits '{pattern}'. Their names start with: {', '.join(groups)}.")
    return [check for check in checks if not patterns or any(fits(check, pattern) for pattern in patterns)]


def describe_machine(device: str) -> dict[str, Any]:
    """What a bug report needs. It names no user, host or folder."""
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    driver = devices.driver_cuda()
    return {
        "device": device,
        "system": platform.platform(),
        "cpu": devices.cpu_name(),
        "threads": machine.threads(),
        "gpus": [{"name": card.name, "capability": "{}.{}".format(*card.capability)} for card in devices.gpus()],
        "driver_cuda": driver and "{}.{}".format(*driver),
        "versions": versions,
    }


def run_checks(checks: Sequence[Check], device: str, full: bool) -> Iterator[Result]:
    """Each check's result, as it ends. Without `full`, the slow ones are skipped."""
    with tempfile.TemporaryDirectory(prefix="detlab-selftest-") as scratch, devices.using(device):
        waiting = iter(checks)
        # One child runs the checks until one fails. The next child goes on from there.
        while True:
            with fresh_processes(1, machine.threads()) as child:
                for check in waiting:
                    try:
                        if check.slow and not full:
                            result = Result(check.name, "skipped", "needs --full")
                        else:
                            result = child.submit(run_check, check, device, Path(scratch)).result()
                    except BrokenProcessPool:
                        result = Result(check.name, "failed", "its process crashed, or was killed for lack of memory")
                    yield result
                    if result.status == "failed":
                        break
                else:
                    return


def run_check(check: Check, device: str, scratch: Path) -> Result:
    os.environ.update({machine.DEVICE.name: device, machine.CACHE.name: str(scratch / "cache")})
    started = time.perf_counter()

    def ended(status: Any, detail: str, trace: str | None = None) -> Result:
        return Result(check.name, status, detail, round(time.perf_counter() - started, 1), trace)

    try:
        with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            return ended("passed", import_part(f"{__package__}.{check.function}")(scratch, *check.arguments))
    except Skipped as reason:
        return ended("skipped", str(reason))
    except (Failed, InputError) as error:
        return ended("failed", str(error))
    except Exception as error:
        trace = traceback.format_exc()
        for folder in sorted(filter(None, sys.path), key=len, reverse=True):
            trace = trace.replace(f'File "{folder}/', 'File "')
        return ended("failed", f"{type(error).__name__}: {error}", trace)
