"""ONNX Runtime, on a CPU or through CUDA."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidProtobuf

from detlab.deploy.metadata import INPUT, OUTPUT, Description
from detlab.deploy.runtimes import base
from detlab.errors import InputError
from detlab.study import devices

_CUDA = "CUDAExecutionProvider"


def open_session(
    model: Path | bytes, threads: int, gpu: int | None = None, optimised: Path | None = None
) -> onnxruntime.InferenceSession:
    """`optimised` is where to write the graph that it really runs."""
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(optimised or "")
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    if gpu is None:
        return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    if _CUDA in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()
        # TF32 would round an FP32 graph to ten bits on newer cards.
        providers = [(_CUDA, {"device_id": gpu, "use_tf32": 0})]
        session = onnxruntime.InferenceSession(model, settings, providers=providers)
        # Where CUDA fails, ONNX Runtime carries on with the CPU.
        session.disable_fallback()
        if _CUDA in session.get_providers():
            return session
    raise InputError("ONNX Runtime cannot use CUDA here. Install onnxruntime-gpu in place of onnxruntime.")


class Runner(base.Runner):
    def __init__(self, path: Path, options: base.Options) -> None:
        self._path = path
        self._gpu = None if options.device == "cpu" else devices.number(options.device)
        self.concurrent = options.many and self._gpu is None
        try:
            self._session = open_session(path, 1 if self.concurrent else options.threads, self._gpu)
        except (Fail, InvalidArgument, InvalidProtobuf) as error:
            raise InputError(f"{path} cannot be loaded as ONNX: {error}. Copy or export it again.") from None
        self.description = Description.parse(self._session.get_modelmeta().custom_metadata_map, path)
        self.versions = {"onnxruntime": onnxruntime.__version__}

    def feed(self, pixels: base.Pixels) -> Any:
        planes = base.network_input(pixels)
        return planes if self._gpu is None else onnxruntime.OrtValue.ortvalue_from_numpy(planes, "cuda", self._gpu)

    def forward(self, fed: Any) -> Any:
        if self._gpu is None:
            return self._session.run([OUTPUT], {INPUT: fed})[0]
        binding = self._session.io_binding()
        binding.bind_ortvalue_input(INPUT, fed)
        binding.bind_output(OUTPUT, "cuda", self._gpu)
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return binding

    def fetch(self, output: Any) -> NDArray[np.float32]:
        return output if self._gpu is None else output.copy_outputs_to_cpu()[0]

    def precisions(self) -> Counter[str]:
        import onnx

        from detlab.deploy.export.graph import precisions

        stored = precisions(self._path)
        if not stored["int8"]:
            return stored
        # A quantised layer for which it has no integer kernel is widened and computed in FP32.
        with tempfile.TemporaryDirectory() as scratch:
            open_session(self._path, 1, self._gpu, Path(scratch, "run.onnx"))
            nodes = onnx.load(Path(scratch, "run.onnx")).graph.node
        integer = sum(node.op_type in ("QLinearConv", "QGemm") for node in nodes)
        return +Counter(int8=integer, fp32=stored.total() - integer)
