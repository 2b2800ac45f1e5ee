"""INT8 by NNCF's post-training quantisation, for an OpenVINO model or an ONNX graph."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import nncf
from onnx import GraphProto

from detlab.deploy import graph
from detlab.deploy.description import INPUT, Frame
from detlab.deploy.probes import framed
from detlab.deploy.runtimes.base import network_input

Model = TypeVar("Model")


def quantize(model: Model, source: GraphProto, calibration: Sequence[Path], frame: Frame) -> Model:
    """`source` is the ONNX graph that the model is, or was converted from."""
    nncf.set_log_level(logging.ERROR)
    # OpenVINO names a node after its output where that is the graph's.
    names = [name for node in graph.decoding(source) for name in (node.name, *node.output)]
    return nncf.quantize(
        model,
        nncf.Dataset(calibration, lambda file: {INPUT: network_input(framed(file, frame))}),
        # SiLU's outputs are lopsided, so activations need a range that is not centred on zero.
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(calibration),
        ignored_scope=nncf.IgnoredScope(names=names, validate=False),
    )
