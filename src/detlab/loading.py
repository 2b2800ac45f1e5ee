"""`detlab.load`: a predictor from a stored model, an export or a registry alias."""

from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from detlab.deploy.inference.predictor import Predictor
from detlab.deploy.runtimes import runtime_of
from detlab.deploy.runtimes.base import Options
from detlab.errors import InputError
from detlab.study import devices
from detlab.study.evaluate import EvaluateSettings
from detlab.study.targets import InputSize, Timing


def locate(model: str | PathLike[str]) -> Path:
    path, name = Path(model).expanduser(), str(model)
    if not path.exists() and (name.startswith("models:/") or ("@" in name and "/" not in name)):
        from detlab.tracking.registry.versions import download

        return download(name)
    return path


def load(
    model: str | PathLike[str],
    *,
    confidence: float | None = None,
    iou: float = 0.7,
    max_detections: int = 500,
    as_scored: bool = False,
    slice: int | None = None,
    slice_overlap: float = 0.2,
    size: tuple[int, int] | None = None,
    device: str | None = None,
    trust: bool = False,
) -> Predictor:
    """Load a stored model's folder, an `.onnx`, `.xml` or `.engine` export, or `NAME@ALIAS` from the registry.

    `confidence` is 0.25 by default. `as_scored` detects as evaluation does: down to a confidence of 0.001, with several
    classes for a box, and on the whole square input.

    `slice` also detects on tiles of that many pixels. `size` is a stored model's input, as width and height; by default
    it is the size that was trained on, less any padding. `trust` lets a stored model run the source code that it holds.
    """
    if confidence is None:
        confidence = EvaluateSettings().confidence if as_scored else Timing().confidence
    try:
        settings = EvaluateSettings(
            confidence=confidence, iou=iou, max_detections=max_detections, slice=slice, slice_overlap=slice_overlap
        )
        if size:
            InputSize(width=size[0], height=size[1])
    except ValidationError as error:
        raise InputError("; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())) from None
    path = locate(model)
    runtime = runtime_of(path)
    if device is None:
        device = devices.torch_device() if runtime in ("torch", "tensorrt") else "cpu"
    if runtime == "openvino" and device != "cpu":
        raise InputError(f"{path} runs on a CPU only. Leave the device out, or use the ONNX file.")
    options = Options(devices.require(device, "device"), frame=size, trust=trust)
    trim = runtime == "torch" and size is None and not as_scored
    predictor = Predictor(path, options, settings, multi_label=as_scored, trim=trim)
    if size and tuple(size) != (frame := predictor.description.frame):
        raise InputError(f"{path} takes {frame[0]}×{frame[1]} only. Leave the size out, or export it with that input.")
    return predictor
