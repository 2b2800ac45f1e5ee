"""ONNX Runtime, on a CPU or through CUDA."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from detlab.deploy.metadata import INPUT, OUTPUT, Description
from detlab.deploy.runtimes import base
from detlab.errors import InputError
from detlab.study import devices
from detlab.study.targets import Target

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import InferenceSession

    from detlab.deploy.benchmark.result import ExportFacts

_CUDA = "CUDAExecutionProvider"
_NO_CUDA = f"ONNX Runtime cannot use CUDA here. {base.INSTALL}"


def open_session(
    model: Path | bytes, threads: int, gpu: int | None = None, optimised: Path | None = None
) -> "InferenceSession":
    """`optimised` is where to write the graph that it really runs."""
    import onnxruntime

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
    raise InputError(f"{_NO_CUDA}.")


class Runner(base.Runner):
    def __init__(self, path: Path, options: base.Options) -> None:
        from onnxruntime.capi import onnxruntime_pybind11_state as errors

        self._path = path
        self._gpu = None if options.device == "cpu" else devices.number(options.device)
        self.concurrent = options.many and self._gpu is None
        refusals = errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.InvalidProtobuf
        try:
            self._session = open_session(path, 1 if self.concurrent else options.threads, self._gpu)
        except (*refusals, errors.NotImplemented) as error:
            raise InputError(f"{path} cannot be loaded as ONNX: {error}. Copy or export it again.") from None
        self.description = Description.parse(self._session.get_modelmeta().custom_metadata_map, path)
        if self._session.get_inputs()[0].type != "tensor(float)":
            raise InputError(f"{path} does not take FP32 input. Export it again in FP32.")

    def feed(self, pixels: base.Pixels) -> Any:
        from onnxruntime import OrtValue

        planes = base.network_input(pixels)
        return planes if self._gpu is None else OrtValue.ortvalue_from_numpy(planes, "cuda", self._gpu)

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


def _is_not_advice(record: logging.LogRecord) -> bool:
    """The quantiser asks, on the root logger, for a pre-processing that the export has already done."""
    return "pre-processing before quantization" not in str(record.msg)


class Runtime(base.Runtime):
    suffix, kind, runner = ".onnx", "onnx", Runner

    def versions(self, device: str) -> dict[str, str]:
        import onnxruntime

        return {"onnxruntime": onnxruntime.__version__}

    def obstacle(self, target: Target, device: str) -> str | None:
        import onnxruntime

        return None if device == "cpu" or _CUDA in onnxruntime.get_available_providers() else _NO_CUDA

    def save(self, model: "ModelProto", description: Description, calibration: Sequence[Path], file: Path) -> None:
        import onnx

        onnx.helper.set_model_props(model, description.metadata())
        if not calibration:
            onnx.save(model, file)
            return
        from onnxruntime.quantization import QuantType, quantize_static

        from detlab.deploy.export import graph
        from detlab.deploy.export.sample_images import CalibrationReader

        stem = graph.mobile_stem(model.graph)
        logging.getLogger().addFilter(_is_not_advice)
        quantize_static(
            model,
            file,
            CalibrationReader(calibration, description.frame),
            # Its integer kernels round their output too, which would leave the logits 256 values.
            nodes_to_exclude=[node.name for node in (*stem, *graph.head(model.graph))],
            op_types_to_quantize=["Conv", "Gemm"],
            per_channel=True,
            activation_type=QuantType.QUInt8,
            # Seven-bit weights cannot saturate the sums of a CPU that lacks VNNI.
            reduce_range=True,
            # Such a network also has rare outliers, so its ranges are the mean of each image's and not the widest.
            extra_options={"CalibMovingAverage": bool(stem)},
        )

    def notes(self, target: Target, facts: "ExportFacts") -> list[str]:
        emulated = target.precision == "fp16" and facts.conditions and facts.conditions.timer == "wall clock"
        return ["On most CPUs ONNX Runtime widens an FP16 file and computes in FP32."] if emulated else []
