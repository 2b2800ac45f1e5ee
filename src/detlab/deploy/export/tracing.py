"""From a detector to an FP32 ONNX graph, and the check that the two agree."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import onnxslim
import torch
from numpy.typing import NDArray
from onnx import ModelProto

from detlab.deploy.metadata import INPUT, OUTPUT
from detlab.deploy.runtimes.base import Pixels, network_input
from detlab.deploy.runtimes.onnxruntime import open_session
from detlab.models.detector import Detector
from detlab.models.folding import fold
from detlab.study import machine

OPSET = 17
"""TensorRT 10 reads up to 20, and ONNX Runtime's CUDA kernels for Resize stop at 18."""
PIXEL_GAP, SCORE_GAP = 0.1, 0.002
"""How far a box's coordinate and a class's probability may lie from PyTorch's."""
_BEST, _FOUND = 300, 0.98


def trace(detector: Detector, example: Pixels, any_batch: bool) -> ModelProto:
    """The folded network. Its output is the detector's own."""
    # A batch of one would let the tracer take the batch size for a constant.
    images = torch.from_numpy(network_input(example.repeat(2 if any_batch else 1, axis=0)))
    written = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            fold(detector),
            (images,),
            written,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=[OUTPUT],
            opset_version=OPSET,
            dynamic_axes={INPUT: {0: "batch"}, OUTPUT: {0: "batch"}} if any_batch else None,
            dynamo=False,
        )
    model = onnxslim.slim(onnx.load_from_string(written.getvalue()))
    del model.graph.value_info[:]
    if any_batch:
        # Where the batch axis has a name, Ultralytics takes the height and width to be free too.
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.shape.dim[0].Clear()
    return model


def disagreement(detector: Detector, model: ModelProto, batches: Sequence[Pixels]) -> str | None:
    """How the graph differs from the detector as it was stored, unfolded. None if they agree."""
    session = open_session(model.SerializeToString(), machine.threads())
    for images in map(network_input, batches):
        with torch.inference_mode():
            expected = detector.eval()(torch.from_numpy(images)).numpy()
        (output,) = session.run([OUTPUT], {INPUT: images})
        if output.shape != expected.shape:
            return f"The ONNX graph gives the shape {output.shape} where PyTorch gives {expected.shape}."
        for ours, theirs in zip(output, expected, strict=True):
            if not (_close(ours, theirs).all() or _same_best(ours, theirs)):
                pixels, scores = (gaps.max() for gaps in np.split(np.abs(ours - theirs), [4]))
                return f"The ONNX graph differs from PyTorch by {pixels:.3g} pixels and {scores:.3g} in probability."
    return None


def _close(ours: NDArray, theirs: NDArray) -> NDArray[np.bool_]:
    gaps = np.abs(ours - theirs)
    return (gaps[:4].max(0) <= PIXEL_GAP) & (gaps[4:].max(0) <= SCORE_GAP)


def _same_best(ours: NDArray, theirs: NDArray) -> bool:
    """A two-stage detector sorts its candidates, and rounding reorders those that nearly tie, or swaps the weakest."""
    scores = theirs[4:].max(0)
    if not (np.diff(scores) <= 0).all():
        return False
    found = [_close(ours, theirs[:, [place]]).any() for place in range(min(_BEST, len(scores)))]
    return float(np.mean(found)) >= _FOUND
