"""`detlab.load`: a predictor from a stored model, an export, a bundle, a registry alias or an Ultralytics file."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from detlab.deploy.bundle import Bundle
from detlab.deploy.inference.predictor import Predictor
from detlab.deploy.runtimes import runtime_of
from detlab.deploy.runtimes.base import Options
from detlab.errors import InputError
from detlab.study import devices
from detlab.study.evaluate import EvaluateSettings
from detlab.study.targets import RUNTIMES, InputSize, Timing


def locate(model: str | PathLike[str]) -> tuple[Path, Bundle | None]:
    """What a runtime can open, and the bundle, where that is what was named."""
    path, name = Path(model).expanduser(), str(model)
    if not path.exists() and (name.startswith("models:/") or ("@" in name and "/" not in name)):
        from detlab.tracking.registry.versions import download

        return download(name), None
    bundle = Bundle.read(path)
    return bundle.model if bundle else path, bundle


def choose_device(path: Path, device: str | None) -> str:
    """A stored model, a checkpoint and an engine take a GPU where there is one. Other files take it only if told to."""
    runtime = runtime_of(path)
    if device is None:
        device = devices.torch_device() if runtime == "torch" or "cpu" not in RUNTIMES[runtime].devices else "cpu"
    if device != "cpu" and "cuda" not in RUNTIMES[runtime].devices:
        raise InputError(f"{path} runs on a CPU only. Leave the device out, or use the ONNX file.")
    return devices.require(device, "device")


def detection_settings(size: tuple[int, int] | None, **given: Any) -> EvaluateSettings:
    """From a caller's arguments, where None stands for the default. The input size is only checked."""
    try:
        if size:
            InputSize(width=size[0], height=size[1])
        return EvaluateSettings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError("; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())) from None


def check_size(path: Path, size: tuple[int, int] | None, frame: tuple[int, int]) -> None:
    if size and tuple(size) != frame:
        raise InputError(f"{path} takes {frame[0]}×{frame[1]} only. Leave the size out, or export it with that input.")


def load(
    model: str | PathLike[str],
    *,
    confidence: float | None = None,
    class_confidence: Mapping[str, float] | None = None,
    by_class: bool = False,
    iou: float | None = None,
    max_detections: int | None = None,
    as_scored: bool = False,
    slice: int | None = None,
    slice_overlap: float | None = None,
    size: tuple[int, int] | None = None,
    device: str | None = None,
    trust: bool = False,
) -> Predictor:
    """Load a model for prediction. A bundle's folder brings its own defaults: those of its operating point.

    Args:
        model: A stored model's or a bundle's folder, an `.onnx`, `.xml` or `.engine` export, `NAME@ALIAS` from the
            registry, or a `.pt` or `.onnx` file that Ultralytics wrote.
        confidence: A box is kept if it scores above this; by default 0.25.
        class_confidence: Thresholds for single classes, by name. The other classes keep `confidence`.
        by_class: Use a bundle's threshold for each class, in place of its one for all.
        iou: The overlap at which NMS drops the weaker box; by default 0.7.
        max_detections: The most boxes kept for an image; by default 500, or 500 for each tile of a sliced image.
        as_scored: Detect as evaluation does: down to a confidence of 0.001, with several classes for a box, and on the
            whole square input.
        slice: Also detect on tiles of this many pixels.
        slice_overlap: The share of a tile that its neighbour repeats; by default 0.2.
        size: A stored model's input, as width and height; by default the size that it trained on, less any padding.
        device: `cpu`, `cuda` or `cuda:N`.
        trust: Let a stored model run the source code that it holds.

    Example:
        >>> model = detlab.load("runs/models/yolo11n-0", confidence=0.4, class_confidence={"person": 0.2})
        >>> (found,) = model.predict("street.jpg")
    """
    path, bundle = locate(model)
    point = bundle.operating_point if bundle and not as_scored else None
    if by_class:
        if point is None:
            raise InputError(f"{model} has no thresholds by class. Give the folder of a measured export's bundle.")
        own = {name: threshold.confidence for name, threshold in point.per_class.items() if threshold}
        class_confidence = own | dict(class_confidence or {})
    if confidence is None and not as_scored:
        confidence = point.overall.confidence if point and point.overall else Timing().confidence
    given = {"iou": iou, "max_detections": max_detections, "slice": slice, "slice_overlap": slice_overlap}
    defaults = bundle.scored_with if bundle else {}
    chosen = defaults | {
        name: value for name, value in {"confidence": confidence, **given}.items() if value is not None
    }
    settings = detection_settings(size, **chosen)
    predictor = Predictor(
        path,
        Options(choose_device(path, device), frame=size, trust=trust),
        settings,
        multi_label=as_scored,
        trim=runtime_of(path) == "torch" and size is None and not as_scored,
        class_confidence=class_confidence,
        # A study that scored on tiles did so under a cap for the whole image, and its figures hold for that.
        caps_each_tile=max_detections is None and not as_scored and not defaults.get("slice"),
    )
    check_size(path, size, predictor.description.frame)
    return predictor
