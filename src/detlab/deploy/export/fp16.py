"""Turns an FP32 graph into FP16, except for the nodes that FP16 cannot hold.

ONNX Runtime's own converter passes every tensor between two FP32 nodes through FP16, which brings back the overflow
that keeping them in FP32 was meant to avoid.
"""

from collections.abc import Iterable
from copy import deepcopy

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from detlab.deploy.export import graph
from detlab.deploy.metadata import INPUT
from detlab.deploy.runtimes.base import Pixels, network_input
from detlab.deploy.runtimes.onnxruntime import open_session
from detlab.study import machine

SAFE = float(np.finfo(np.float16).max) / 4
"""The largest value left in FP16. The margin is for images that were not tried."""

_FP16_OPERATORS = frozenset(
    {"Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization"}
    | {"Add", "Sub", "Mul", "Div", "Max", "Min", "Clip", "Erf"}
    | {"Relu", "LeakyRelu", "PRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Softmax", "Tanh"}
    | {"AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "ReduceSum"}
    | {"Concat", "Split", "Slice", "Gather", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"}
    | {"Pad", "Resize", "SpaceToDepth", "DepthToSpace", "Shape"}
)


def peaks(model: ModelProto, images: Iterable[Pixels]) -> dict[str, float]:
    """The largest magnitude that each FP32 tensor reaches on these images.

    A CPU computes an FP16 graph in FP32, so running that graph there would hide an overflow.
    """
    watched = onnx.shape_inference.infer_shapes(model)
    body = watched.graph
    weights = [tensor for tensor in body.initializer if tensor.data_type == TensorProto.FLOAT]
    found = {tensor.name: float(np.abs(numpy_helper.to_array(tensor)).max(initial=0)) for tensor in weights}
    values = (*body.input, *body.value_info, *body.output)
    floats = {value.name for value in values if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    names = sorted(floats - found.keys())
    for name in names:
        body.node.append(helper.make_node("Abs", [name], [f"{name}/size"]))
        body.node.append(helper.make_node("ReduceMax", [f"{name}/size"], [f"{name}/peak"], keepdims=0))
        body.output.append(helper.make_tensor_value_info(f"{name}/peak", TensorProto.FLOAT, []))
    session = open_session(watched.SerializeToString(), machine.threads())
    seen = [session.run([f"{name}/peak" for name in names], {INPUT: network_input(pixels)}) for pixels in images]
    return found | dict(zip(names, np.max(seen, axis=0).tolist(), strict=True))


def could_overflow(node: NodeProto, reached: dict[str, float]) -> bool:
    """`reached` comes from `peaks`."""
    return not all(reached.get(name, 0) <= SAFE for name in (*node.input, *node.output))


def to_fp16(model: ModelProto, images: Iterable[Pixels]) -> tuple[ModelProto, list[str]]:
    """The FP16 graph, with FP32 input and output, and the nodes that were kept in FP32 because they could overflow."""
    reached = peaks(model, images)
    result = deepcopy(model)
    body = result.graph
    decoding = {node.output[0] for node in graph.decoding(body)}
    weights = {tensor.name: tensor for tensor in body.initializer}
    nodes: list[NodeProto] = []
    converted: set[str] = set()
    overflowing = []

    def in_fp16(name: str) -> str:
        if name not in converted:
            converted.add(name)
            if name in weights:
                values = numpy_helper.to_array(weights[name]).astype(np.float16)
                body.initializer.append(numpy_helper.from_array(values, f"{name}/fp16"))
            else:
                nodes.append(helper.make_node("Cast", [name], [f"{name}/fp16"], to=TensorProto.FLOAT16))
        return f"{name}/fp16"

    for node in body.node:
        # Resize's scales are FP32 whatever it resizes.
        inputs = [name for name in node.input[: 1 if node.op_type == "Resize" else None] if name in reached]
        outputs = [name for name in node.output if name in reached]
        if node.op_type not in _FP16_OPERATORS or node.output[0] in decoding or not inputs:
            nodes.append(node)
        elif could_overflow(node, reached):
            overflowing.append(node.name)
            nodes.append(node)
        else:
            node.input[:] = [in_fp16(name) if name in inputs else name for name in node.input]
            node.output[:] = [f"{name}/fp16" if name in outputs else name for name in node.output]
            converted.update(outputs)
            nodes.append(node)
            nodes += [helper.make_node("Cast", [f"{name}/fp16"], [name], to=TensorProto.FLOAT) for name in outputs]

    # Every FP16 tensor was also cast back under its old name. Drop the casts and FP32 weights that nothing reads.
    nodes = graph.needed_for(helper.make_graph(nodes, body.name, [], []), [output.name for output in body.output])
    read = {name for node in nodes for name in graph.reads(node)}
    kept = [tensor for tensor in body.initializer if tensor.name in read]
    result.graph.CopyFrom(helper.make_graph(nodes, body.name, body.input, body.output, kept))
    return result, overflowing
