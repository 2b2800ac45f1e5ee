"""INT8 by post-training quantisation. Each runtime has integer kernels only for its own quantiser's patterns."""

import logging
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto

from detlab.deploy.export import graph
from detlab.deploy.export.sample_images import framed
from detlab.deploy.metadata import INPUT, Frame
from detlab.deploy.runtimes.base import network_input


def _inputs(file: Path, frame: Frame) -> dict[str, NDArray[np.float32]]:
    return {INPUT: network_input(framed(file, frame))}


def quantize_openvino(model: Any, source: GraphProto, calibration: Sequence[Path], frame: Frame) -> Any:
    """`source` is the ONNX graph that the model was converted from."""
    # NNCF imports this part of torch, which warns of a missing CUDA toolkit that nothing here needs.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    import nncf

    nncf.set_log_level(logging.ERROR)
    # OpenVINO names a node after its output where that is the graph's.
    names = [name for node in graph.decoding(source) for name in (node.name, *node.output)]
    return nncf.quantize(
        model,
        nncf.Dataset(calibration, lambda file: _inputs(file, frame)),
        # SiLU's outputs are lopsided, so activations need a range that is not centred on zero.
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(calibration),
        ignored_scope=nncf.IgnoredScope(names=names, validate=False),
    )


def write_quantized_onnx(model: ModelProto, calibration: Sequence[Path], frame: Frame, file: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    feeds = (_inputs(image, frame) for image in calibration)
    quantize_static(
        model,
        file,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        # Its integer kernels round their output too, which would leave the logits 256 values.
        nodes_to_exclude=[node.name for node in graph.head(model.graph)],
        op_types_to_quantize=["Conv", "Gemm"],
        per_channel=True,
        activation_type=QuantType.QUInt8,
        # Seven-bit weights cannot saturate the sums of a CPU that lacks VNNI.
        reduce_range=True,
    )
