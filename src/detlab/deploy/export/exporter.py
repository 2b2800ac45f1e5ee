"""Writes a stored model in any portable form, and tries each file as it is written."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto

from detlab.deploy.export import tracing
from detlab.deploy.export.forms import FILES, Form
from detlab.deploy.export.fp16 import to_fp16
from detlab.deploy.export.graph_nms import append_selection
from detlab.deploy.export.int8 import quantize_openvino, write_quantized_onnx
from detlab.deploy.export.sample_images import extremes, framed, spread
from detlab.deploy.metadata import Description, Frame
from detlab.deploy.runtimes.tensorrt_operators import unsupported
from detlab.errors import InputError
from detlab.models import stored
from detlab.study.evaluate import EvaluateSettings

PARITY_IMAGES = 2
RANGE_IMAGES = 16


@dataclass
class Written:
    file: Path
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_in_tensorrt: list[str] = field(default_factory=list)


class Exporter:
    """`images` are training images: they set INT8's ranges and show what FP16 can hold."""

    def __init__(self, model: Path, images: Sequence[Path], settings: EvaluateSettings, trust: bool = False) -> None:
        self._folder, self._images, self._settings = model, images, settings
        self._detector, self._card = stored.load(model, trust=trust)
        self._traced: dict[tuple[Frame, bool], tuple[ModelProto, str | None]] = {}

    def write(self, form: Form, folder: Path) -> Written:
        card, nms_free = self._card, self._detector.nms_free
        frame = form.frame or (card.image_size, card.image_size)
        model, fault = self._trace(frame, form.max_batch > 1)
        written = Written(folder / FILES[form.kind], [fault] if fault else [])
        if form.precision == "fp16":
            real = [framed(file, frame) for file in spread(self._images, RANGE_IMAGES)]
            model, overflowing = to_fp16(model, [*real, *extremes(frame).values()])
            if overflowing:
                written.notes.append(
                    f"{len(overflowing)} nodes stay in FP32 because FP16 could overflow, from {overflowing[0]} on."
                )
        # A model that needs no NMS chooses its boxes too, or other programs would apply NMS to them.
        description = Description(card.classes, card.class_ids, frame, form.max_batch, form.nms or nms_free)
        if description.gives_boxes:
            append_selection(model, len(card.classes), self._settings, suppress=not nms_free)
        written.not_in_tensorrt = unsupported(model)
        folder.mkdir(parents=True, exist_ok=True)
        save = _save_openvino if form.kind == "openvino" else _save_onnx
        save(model, description, spread(self._images, form.calibration_images), written.file)
        return written

    def _trace(self, frame: Frame, any_batch: bool) -> tuple[ModelProto, str | None]:
        if (frame, any_batch) not in self._traced:
            images = [framed(file, frame) for file in spread(self._images, PARITY_IMAGES)]
            try:
                model = tracing.trace(self._detector, images[0], any_batch)
            except RuntimeError as error:
                raise InputError(
                    f"{self._folder} cannot be written as ONNX: {error}\nChange that layer, or use the runtime `torch`."
                ) from None
            batches = [images[0], np.concatenate([*images, images[0]])] if any_batch else images
            self._traced[frame, any_batch] = model, tracing.disagreement(self._detector, model, batches)
        model, fault = self._traced[frame, any_batch]
        return deepcopy(model), fault


def _save_onnx(model: ModelProto, description: Description, calibration: Sequence[Path], file: Path) -> None:
    onnx.helper.set_model_props(model, description.metadata())
    if calibration:
        write_quantized_onnx(model, calibration, description.frame, file)
    else:
        onnx.save(model, file)


def _save_openvino(model: ModelProto, description: Description, calibration: Sequence[Path], file: Path) -> None:
    import openvino

    from detlab.deploy.runtimes.openvino import METADATA

    converted = openvino.Core().read_model(model.SerializeToString())
    if calibration:
        converted = quantize_openvino(converted, model.graph, calibration, description.frame)
    for key, value in description.metadata().items():
        converted.set_rt_info(value, [METADATA, key])
    openvino.save_model(converted, file, compress_to_fp16=False)
