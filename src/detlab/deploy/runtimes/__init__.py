"""One module for each runtime in `detlab.study.targets.RUNTIMES`. Each defines a `Runtime`: see `base.py`."""

from functools import cache
from importlib import import_module
from pathlib import Path

from detlab.deploy.export.forms import Form
from detlab.deploy.runtimes.base import Options, Runner, Runtime
from detlab.errors import InputError
from detlab.models.model_card import CARD
from detlab.study import devices, machine
from detlab.study.targets import RUNTIMES, Target


@cache
def get_runtime(name: str) -> Runtime:
    return import_module(f"{__name__}.{name}").Runtime(name)


def form_of(target: Target) -> Form:
    return get_runtime(target.runtime).form(target)


def writer_of(form: Form) -> Runtime:
    """The runtime that writes this kind of portable file."""
    return next(runtime for runtime in map(get_runtime, RUNTIMES) if runtime.kind == form.kind and not runtime.builds)


def file_in(folder: Path, runtime: Runtime) -> Path:
    return folder / f"model{runtime.suffix}"


def runtime_of(path: Path) -> str:
    """The name of the runtime that loads this file, or this stored model's folder."""
    suffixes = {get_runtime(name).suffix: name for name in RUNTIMES}
    if (path / CARD).is_file():
        return "torch"
    if path.is_file() and path.suffix.lower() in suffixes:
        return suffixes[path.suffix.lower()]
    raise InputError(
        f"{path} is not a model. Give a stored model's folder (it holds {CARD}), or a file that ends in "
        f"{', '.join(suffixes)}."
    )


def open_runner(path: Path, options: Options) -> Runner:
    """Load a model with the runtime that its path asks for.

    >>> open_runner(Path("model.onnx"), Options("cpu"))(pixels)  # (B, height, width, 3) bytes in, raw output out
    """
    return get_runtime(runtime_of(path)).runner(path, options)


def find_device(target: Target) -> str | None:
    """This machine's device that the target may be measured on."""
    if target.hardware == "cpu":
        return "cpu"
    chosen = machine.DEVICE.get()
    cards = [device for device in devices.present() if device != "cpu"]
    if chosen and chosen.startswith("cuda:"):
        cards = [device for device in cards if device == chosen]
    if target.hardware == "cuda":
        return next(iter(cards), None)
    usable = (device for device in ("cpu", *cards) if device.partition(":")[0] in RUNTIMES[target.runtime].devices)
    return next((device for device in usable if devices.matches(target.hardware, devices.describe(device))), None)


def obstacle(target: Target) -> str | None:
    """Why this machine cannot measure the target. None if it can."""
    device = find_device(target)
    if device is None:
        return f"it needs {target.needs}, and this machine has: {', '.join(map(devices.describe, devices.present()))}"
    return get_runtime(target.runtime).obstacle(target, device)
