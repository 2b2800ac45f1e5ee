"""Writes a stored model in any portable form, and checks each graph against PyTorch."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
from onnx import ModelProto

from detlab.deploy.benchmark.result import ExportFacts
from detlab.deploy.export import tracing
from detlab.deploy.export.forms import STORED, Form
from detlab.deploy.export.fp16 import to_fp16
from detlab.deploy.export.graph_nms import append_selection
from detlab.deploy.export.sample_images import framed, range_images, spread
from detlab.deploy.metadata import Description, Frame
from detlab.deploy.runtimes import file_in, writer_of
from detlab.deploy.runtimes.tensorrt_operators import unsupported
from detlab.errors import InputError
from detlab.models import stored
from detlab.study.evaluate import EvaluateSettings

PARITY_IMAGES = 2


class Exporter:
    """Writes one model in as many forms as are asked for, and traces it once for each input size.

    Args:
        model: A stored model's folder.
        images: Training images. They set INT8's ranges and show what FP16 has to hold.
        settings: The thresholds of a graph that chooses its own boxes.
        trust: Lets the stored model run the source code that it holds.

    Example:
        >>> file, facts = Exporter(model, images, EvaluateSettings()).write(Form("onnx", "fp16"), Path("out"))
    """

    def __init__(self, model: Path, images: Sequence[Path], settings: EvaluateSettings, trust: bool = False) -> None:
        self._folder, self._images, self._settings = model, images, settings
        self._detector, self._card = stored.load(model, trust=trust)
        self._traced: dict[tuple[Frame, bool], tuple[ModelProto, str | None]] = {}

    def write(self, form: Form, folder: Path) -> tuple[Path, ExportFacts]:
        """The file that it wrote in `folder`, and what it found. A stored form is the model's own folder."""
        card, nms_free = self._card, self._detector.nms_free
        frame = form.frame or (card.image_size, card.image_size)
        if form.kind == STORED:
            return self._folder, ExportFacts(input=frame)
        model, fault = self._trace(frame, form.max_batch > 1)
        facts = ExportFacts(input=frame, problems=[fault] if fault else [])
        if form.precision == "fp16":
            model, overflowing = to_fp16(model, range_images(self._images, frame))
            if overflowing:
                facts.notes.append(
                    f"{len(overflowing)} nodes stay in FP32 because FP16 could overflow, from {overflowing[0]} on."
                )
        # A model that needs no NMS chooses its boxes too, or other programs would apply NMS to them.
        description = Description(card.classes, card.class_ids, frame, form.max_batch, form.nms or nms_free)
        if description.gives_boxes:
            append_selection(model, len(card.classes), self._settings, suppress=not nms_free)
        facts.not_in_tensorrt = unsupported(model)
        folder.mkdir(parents=True, exist_ok=True)
        file = file_in(folder, writer := writer_of(form))
        writer.save(model, description, spread(self._images, form.calibration_images), file)
        return file, facts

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
