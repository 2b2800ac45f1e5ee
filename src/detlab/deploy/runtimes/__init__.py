"""One module for each runtime. Each has a `Runner` class, and is imported only when a file needs it."""

from importlib import import_module
from pathlib import Path

from detlab.deploy.runtimes.base import Options, Runner
from detlab.errors import InputError
from detlab.models.model_card import CARD
from detlab.study.targets import Runtime

SUFFIXES: dict[str, Runtime] = {".onnx": "onnxruntime", ".xml": "openvino", ".engine": "tensorrt"}


def runtime_of(path: Path) -> Runtime:
    if (path / CARD).is_file():
        return "torch"
    if path.is_file() and path.suffix.lower() in SUFFIXES:
        return SUFFIXES[path.suffix.lower()]
    raise InputError(
        f"{path} is not a model. Give a stored model's folder (it holds {CARD}), or a file that ends in "
        f"{', '.join(SUFFIXES)}."
    )


def open_runner(path: Path, options: Options) -> Runner:
    return import_module(f"{__name__}.{runtime_of(path)}").Runner(path, options)
