"""OpenVINO, on a CPU."""

import logging
import shutil
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detlab.deploy.metadata import Description, Frame
from detlab.deploy.runtimes import base
from detlab.errors import InputError

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto

METADATA = "detlab"
_PRECISIONS = {"f32": "fp32", "f16": "fp16", "i8": "int8", "u8": "int8"}


class Runner(base.Runner):
    def __init__(self, path: Path, options: base.Options) -> None:
        import openvino

        core = openvino.Core()
        try:
            model = core.read_model(path)
        except RuntimeError as error:
            raise InputError(
                f"{path} cannot be loaded by OpenVINO. Keep its .bin file beside it, or export it again.\n{error}"
            ) from None
        metadata = model.get_rt_info(METADATA).astype(dict) if model.has_rt_info(METADATA) else {}
        self.description = Description.parse({key: text.astype(str) for key, text in metadata.items()}, path)
        self.concurrent = options.many
        settings = {
            # Left alone, OpenVINO takes bfloat16 or FP16 wherever the CPU has them.
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": options.threads,
            "NUM_STREAMS": options.threads if options.many else 1,
            # Stages that run side by side would all pin themselves to the first cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._compiled = core.compile_model(model, "CPU", settings)
        self._own = threading.local()

    def forward(self, fed: Any) -> Any:
        if not hasattr(self._own, "request"):
            self._own.request = self._compiled.create_infer_request()
        return self._own.request.infer(fed, share_inputs=True)[0]

    def precisions(self) -> Counter[str]:
        layers = (node.get_rt_info() for node in self._compiled.get_runtime_model().get_ops())
        kinds = (
            layer["runtimePrecision"].astype(str)
            for layer in layers
            if layer["layerType"].astype(str) in ("Convolution", "FullyConnected")
        )
        return Counter(_PRECISIONS.get(kind, kind) for kind in kinds)


class Runtime(base.Runtime):
    suffix, kind, runner = ".xml", "openvino", Runner

    def versions(self, device: str) -> dict[str, str]:
        import openvino

        return {"openvino": openvino.__version__}

    def save(self, model: "ModelProto", description: Description, calibration: Sequence[Path], file: Path) -> None:
        import openvino

        converted = openvino.Core().read_model(model.SerializeToString())
        if calibration:
            converted = _quantize(converted, model.graph, calibration, description.frame)
        for key, value in description.metadata().items():
            converted.set_rt_info(value, [METADATA, key])
        openvino.save_model(converted, file, compress_to_fp16=False)

    def copy_for_serving(self, file: Path, folder: Path) -> list[Path]:
        weights = shutil.copyfile(file.with_suffix(".bin"), folder / "model.bin")
        return [*super().copy_for_serving(file, folder), Path(weights)]


def _quantize(model: Any, source: "GraphProto", calibration: Sequence[Path], frame: Frame) -> Any:
    """`source` is the ONNX graph that the model was converted from."""
    # NNCF imports this part of torch, which warns of a missing CUDA toolkit that nothing here needs.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    import nncf

    from detlab.deploy.export import graph
    from detlab.deploy.export.sample_images import CalibrationReader

    nncf.set_log_level(logging.ERROR)
    # OpenVINO names a node after its output where that is the graph's.
    names = [name for node in graph.decoding(source) for name in (node.name, *node.output)]
    return nncf.quantize(
        model,
        nncf.Dataset(calibration, CalibrationReader(calibration, frame).inputs),
        # SiLU's outputs are not symmetric, so activations need a range that is not centred on zero.
        preset=nncf.QuantizationPreset.MIXED,
        # Without VNNI, a CPU adds pairs of products in 16 bits, which weights of the full eight bits overflow.
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
        subset_size=len(calibration),
        ignored_scope=nncf.Scope(names=names, validate=False),
    )
