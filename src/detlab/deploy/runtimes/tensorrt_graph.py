"""Turns a portable ONNX graph into the one that TensorRT is given. All of it runs on a CPU."""

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import onnx
from onnx import ModelProto, NodeProto

from detlab.deploy.export import fp16, graph
from detlab.deploy.export.graph_nms import PREFIX
from detlab.deploy.export.sample_images import CalibrationReader, range_images
from detlab.deploy.metadata import INPUT, Frame
from detlab.errors import InputError

_HOST_OPERATORS = frozenset({"NonMaxSuppression", "NonZero", "If", "Loop"})
# From boxes (B, n, 4) and scores (B, classes, n) to boxes (B × classes, n, 4) and scores (B × classes, 1, n).
_BY_CLASS = """
by_class (float[?, ?, 4] centred, float[?, ?, ?] scores) => (float[?, ?, 4] class_boxes, float[?, 1, ?] class_scores)
<int64[1] one = {1}, int64[1] four = {4}> {
    rows = Flatten <axis = 2> (scores)
    class_scores = Unsqueeze (rows, one)
    whole_shape = Shape (scores)
    class_count = Gather (whole_shape, one)
    repeats = Concat <axis = 0> (one, class_count, one)
    repeated = Tile (centred, repeats)
    rows_shape = Shape (rows)
    boxes_shape = Concat <axis = 0> (rows_shape, four)
    class_boxes = Reshape (repeated, boxes_shape)
}
"""


def needs_host(model: ModelProto) -> bool:
    """Whether the CPU must read a result in the middle of a pass, which a CUDA graph cannot replay."""
    return any(node.op_type in _HOST_OPERATORS for node in graph.all_nodes(model.graph))


def suppress_each_class_apart(model: ModelProto) -> None:
    """Make each class of each image a batch item of its own for NMS. The graph's output stays the same.

    TensorRT's NMS drops all but the best 5,000 candidates of a batch item, and a box is one candidate for each class.
    """
    body = model.graph
    nodes = {node.name.removeprefix(PREFIX): node for node in body.node if node.name.startswith(PREFIX)}
    if "chosen" not in nodes:
        return
    before = onnx.parser.parse_graph(_BY_CLASS)
    after = onnx.helper.make_node("Reshape", ["class_surviving", "whole_shape"], ["surviving"])
    before.node.append(after)
    for node in before.node:
        node.name = f"{PREFIX}by_class/{node.output[0]}"
        for names in (node.input, node.output):
            names[:] = [PREFIX + name for name in names]
    for tensor in before.initializer:
        tensor.name = PREFIX + tensor.name
    nodes["chosen"].input[:2] = f"{PREFIX}class_boxes", f"{PREFIX}class_scores"
    nodes["chosen_scores"].input[0] = nodes["blank"].input[0] = f"{PREFIX}class_scores"
    nodes["surviving"].output[0] = f"{PREFIX}class_surviving"
    old = list(body.node)
    start, end = old.index(nodes["chosen"]), old.index(nodes["surviving"]) + 1
    ordered = [*old[:start], *before.node[:-1], *old[start:end], before.node[-1], *old[end:]]
    weights = [*body.initializer, *before.initializer]
    body.CopyFrom(onnx.helper.make_graph(ordered, body.name, body.input, body.output, weights))


def quantize(file: Path, calibration: Sequence[Path], frame: Frame) -> None:
    """Replace an FP32 file with the INT8 graph for TensorRT 11. Raises RuntimeError if ModelOpt fails.

    The last trained layers are FP16. The decoding, and any node that could overflow, stays FP32.

    Call it in a process of its own: ModelOpt changes ONNX Runtime's quantiser for the rest of the process.
    """
    model = onnx.load(file)
    for value in (*model.graph.input, *model.graph.output):
        # ModelOpt fails on an axis that has neither a size nor a name.
        if not (batch := value.type.tensor_type.shape.dim[0]).dim_value:
            batch.dim_param = "batch"
    onnx.save(model, file)
    try:
        with redirect_stdout(sys.stderr):
            quantized = _run_modelopt(model, file, calibration, frame)
    except InputError:
        raise
    except Exception as error:  # ModelOpt reports a graph that it cannot handle with exceptions of any type.
        raise RuntimeError(f"ModelOpt could not quantise the graph: {type(error).__name__}: {error}") from error
    onnx.helper.set_model_props(quantized, {entry.key: entry.value for entry in model.metadata_props})
    onnx.save(quantized, file)


def _run_modelopt(model: ModelProto, file: Path, calibration: Sequence[Path], frame: Frame) -> ModelProto:
    from modelopt.onnx import autocast, quantization

    quantized = file.with_suffix(".int8.onnx")
    quantization.quantize(
        str(file),
        output_path=str(quantized),
        quantize_mode="int8",
        calibration_method="max",
        calibration_data_reader=CalibrationReader(calibration, frame),
        calibration_shapes=f"{INPUT}:1x3x{frame[1]}x{frame[0]}",
        calibration_eps=["cpu"],
        nodes_to_exclude=_patterns(graph.head(model.graph)),
        # Its own conversion to FP16 cannot leave out single nodes, so that is a second step.
        high_precision_dtype="fp32",
        log_level="ERROR",
    )
    model = onnx.load(quantized)
    reached = fp16.peaks(model, range_images(calibration, frame))
    in_fp32 = [*graph.decoding(model.graph), *(node for node in model.graph.node if fp16.could_overflow(node, reached))]
    return autocast.convert_to_f16(model, keep_io_types=True, nodes_to_exclude=_patterns(in_fp32))


def _patterns(nodes: Iterable[NodeProto]) -> list[str]:
    """ModelOpt reads names as regular expressions, and matches their start."""
    return [f"{re.escape(node.name)}$" for node in nodes]
