"""Facts about an ONNX graph."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

import onnx
from onnx import GraphProto, NodeProto, TensorProto

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm")
_UNCHANGING = ("Transpose", "Reshape", "Cast")


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """Those inside branches and loops too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def reads(node: NodeProto) -> set[str]:
    inner = (name for attribute in node.attribute for part in all_nodes(attribute.g) for name in part.input)
    return {*node.input, *inner} - {""}


def needed_for(graph: GraphProto, tensors: Iterable[str]) -> list[NodeProto]:
    """The nodes that these tensors are computed by, in order."""
    wanted, nodes = set(tensors), []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted |= reads(node)
            nodes.append(node)
    return nodes[::-1]


def learned(graph: GraphProto) -> list[NodeProto]:
    """The layers with trained weights.

    DFL's expectation is not one of them. It is a convolution with one output over a softmax, and its weights are the
    distances that the bins stand for.
    """
    single = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 4 and tensor.dims[0] == 1}
    probabilities: set[str] = set()
    for node in graph.node:
        if node.op_type == "Softmax" or (node.op_type in _UNCHANGING and node.input[0] in probabilities):
            probabilities.add(node.output[0])
    weighted = (node for node in graph.node if node.op_type in _WEIGHTED)
    return [node for node in weighted if not (node.input[0] in probabilities and node.input[1] in single)]


def decoding(graph: GraphProto) -> list[NodeProto]:
    """The nodes after the last trained layers, which turn logits into pixels and probabilities.

    They stay in FP32 at every precision: FP16 holds a coordinate above 512 only to half a pixel, and INT8 cannot hold
    pixels and probabilities in one tensor.
    """
    network = {node.output[0] for node in needed_for(graph, (node.output[0] for node in learned(graph)))}
    return [node for node in graph.node if node.output[0] not in network]


def head(graph: GraphProto) -> list[NodeProto]:
    """The last trained layers, and the decoding that follows them."""
    inner = {node.output[0] for node in needed_for(graph, (node.input[0] for node in learned(graph)))}
    return [node for node in graph.node if node.output[0] not in inner]


def precisions(path: Path) -> Counter[str]:
    """How many trained layers have weights of each precision."""
    graph = onnx.load(path).graph
    kinds = {tensor.name: "fp16" for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT16}
    kinds |= {node.output[0]: "int8" for node in graph.node if node.op_type == "DequantizeLinear"}
    return Counter(kinds.get(node.input[1], "fp32") for node in learned(graph))


def mobile_stem(graph: GraphProto) -> list[NodeProto]:
    """In timm's MobileNets and their kin, the convolutions before the first depthwise one. Else none.

    Their channels differ so much in range that INT8 costs several points of AP there.
    """
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    if not convolutions or "conv_stem" not in convolutions[0].name:
        return []
    return list(
        takewhile(lambda node: all(each.name != "group" or each.i == 1 for each in node.attribute), convolutions)
    )
