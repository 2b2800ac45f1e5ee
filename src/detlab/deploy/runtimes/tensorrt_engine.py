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
from detlab.study import devices
from detlab.study.targets import Precision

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


def quantize_argument(precision: Precision, major: int) -> int | None:
    """TensorRT 11 takes its types from the graph, and an FP16 target's graph already has them."""
    return {"fp32": None, "fp16": 16 if major < 11 else None, "int8": 8}[precision]


def mark_head(body: onnx.GraphProto) -> None:
    """Name the last layers as `onnx2engine` expects a head's, which it keeps out of INT8: under the highest number."""
    for node in graph.head(body):
        node.name = f"/model.{len(body.node)}{node.name}"


def build_engine(source: Path, engine: Path, precision: Precision, device: str, calibration: Sequence[Path]) -> None:
    import tensorrt

    major = int(tensorrt.__version__.partition(".")[0])
    model = onnx.load(source)
    description = Description.parse({entry.key: entry.value for entry in model.metadata_props}, source)
    mark_head(model.graph)
    width, height = description.frame
    with tempfile.TemporaryDirectory(dir=engine.parent) as scratch, torch.cuda.device(devices.number(device)):
        # ModelOpt writes its quantised graph beside the one that it is given.
        given = Path(scratch) / source.name
        onnx.save(model, given)
        bare = onnx2engine(
            str(given),
            quantize=quantize_argument(precision, major),
            dynamic=description.max_batch > 1,
            shape=(description.max_batch, 3, height, width),
            dataset=CalibrationBatches(calibration, description) if precision == "int8" else None,
        )
        if major >= 11:
            layers = graph.precisions(given.with_suffix(".int8.onnx") if precision == "int8" else given)
        else:
            # The test by which `onnx2engine` drops to FP32 without a word.
            fast = getattr(tensorrt.Builder(get_tensorrt_logger()), f"platform_has_fast_{precision}", True)
            layers = graph.precisions(given) if fast else Counter(fp32=graph.precisions(given).total())
        built = {"hardware": devices.describe(device), "tensorrt": tensorrt.__version__, "layers": layers}
        write_engine(engine, description.metadata() | built, Path(bare).read_bytes())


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
    """The engine's own account of its layers where it kept one, else what the builder was given and allowed."""
    import tensorrt

    account = engine.create_engine_inspector().get_engine_information(tensorrt.LayerInformationFormat.JSON)
    # Without detailed profiling, which `onnx2engine` turns on for INT8 only, a layer is just its name.
    layers = [layer for layer in json.loads(account)["Layers"] if isinstance(layer, dict)]
    kinds = [layer["Weights"]["Type"] for layer in layers if "Weights" in layer]
    return Counter(_WEIGHT_TYPES.get(kind, kind) for kind in kinds) or Counter(header["layers"])
