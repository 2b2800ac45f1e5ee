"""Builds a TensorRT engine on the GPU that will run it, with Ultralytics' `onnx2engine`."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from ultralytics.nn.backends.base import BaseBackend
from ultralytics.utils.export.engine import get_tensorrt_logger, onnx2engine

from detlab.deploy.export import graph
from detlab.deploy.export.sample_images import framed
from detlab.deploy.metadata import Description
from detlab.deploy.runtimes import tensorrt_graph
from detlab.study import devices, machine
from detlab.study.targets import Precision
from detlab.study.workers import fresh_processes

_WEIGHT_TYPES = {"Float": "fp32", "Half": "fp16", "Int8": "int8"}


@dataclass(frozen=True)
class CalibrationBatches:
    """What `onnx2engine` asks of a data loader: a `batch_size`, and full batches of bytes under `img`."""

    files: Sequence[Path]
    description: Description

    @property
    def batch_size(self) -> int:
        return self.description.max_batch

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        for start in range(0, len(self.files), self.batch_size):
            files = [self.files[index % len(self.files)] for index in range(start, start + self.batch_size)]
            pixels = np.concatenate([framed(file, self.description.frame) for file in files])
            yield {"img": torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()}


def mark_head(body: onnx.GraphProto) -> None:
    """For TensorRT 10's INT8: `onnx2engine` keeps the head out of it, and finds the head by the highest number."""
    for node in graph.head(body):
        node.name = f"/model.{len(body.node)}{node.name}"


def is_strongly_typed(version: str) -> bool:
    """TensorRT 11 takes every type from the graph. TensorRT 10 is told the precision, and calibrates INT8 itself."""
    return int(version.partition(".")[0]) >= 11


def build_engine(source: Path, engine: Path, precision: Precision, device: str, calibration: Sequence[Path]) -> None:
    """Raises RuntimeError if no engine can be built from the ONNX file `source`."""
    import tensorrt

    typed = is_strongly_typed(tensorrt.__version__)
    model = onnx.load(source)
    description = Description.parse({entry.key: entry.value for entry in model.metadata_props}, source)
    tensorrt_graph.suppress_each_class_apart(model)
    mark_head(model.graph)
    width, height = description.frame
    with tempfile.TemporaryDirectory(dir=engine.parent) as scratch, torch.cuda.device(devices.number(device)):
        given = Path(scratch) / source.name
        onnx.save(model, given)
        if typed and precision == "int8":
            with fresh_processes(1, machine.threads()) as process:
                process.submit(tensorrt_graph.quantize, given, calibration, description.frame).result()
        bare = onnx2engine(
            str(given),
            quantize=None if typed else {"fp32": None, "fp16": 16, "int8": 8}[precision],
            dynamic=description.max_batch > 1,
            shape=(description.max_batch, 3, height, width),
            dataset=CalibrationBatches(calibration, description) if precision == "int8" else None,
        )
        layers = graph.precisions(given)
        # The test by which `onnx2engine` silently builds in FP32.
        if not (typed or getattr(tensorrt.Builder(get_tensorrt_logger()), f"platform_has_fast_{precision}", True)):
            layers = Counter(fp32=layers.total())
        built = {"hardware": devices.describe(device), "tensorrt": tensorrt.__version__, "layers": layers}
        # Ultralytics replays an engine from a CUDA graph unless this says `nms`.
        replay = {"args": str({"nms": tensorrt_graph.needs_host(model)})}
        write_engine(engine, description.metadata() | replay | built, Path(bare).read_bytes())


def write_engine(path: Path, header: dict[str, Any], engine: bytes) -> None:
    """In Ultralytics' layout: the header's length, the header as JSON, then the engine."""
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(4, "little") + text + engine)


def read_header(path: Path) -> dict[str, Any]:
    return BaseBackend.engine_header(path)[1]


def bare_engine(path: Path) -> bytes:
    """As Triton and DeepStream read it."""
    return path.read_bytes()[BaseBackend.engine_header(path)[0] :]


def built_precisions(header: dict[str, Any], engine: Any) -> Counter[str]:
    """The engine's own list of its layers where it kept one, else what the builder was given and allowed."""
    import tensorrt

    account = engine.create_engine_inspector().get_engine_information(tensorrt.LayerInformationFormat.JSON)
    # Without detailed profiling, which `onnx2engine` turns on for INT8 only, a layer is just its name.
    layers = [layer for layer in json.loads(account)["Layers"] if isinstance(layer, dict)]
    kinds = [layer["Weights"]["Type"] for layer in layers if "Weights" in layer]
    return Counter(_WEIGHT_TYPES.get(kind, kind) for kind in kinds) or Counter(header["layers"])
