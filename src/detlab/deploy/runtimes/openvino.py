"""OpenVINO, on a CPU."""

import threading
from collections import Counter
from pathlib import Path
from typing import Any

import openvino

from detlab.deploy.metadata import Description
from detlab.deploy.runtimes import base
from detlab.errors import InputError

METADATA = "detlab"
_PRECISIONS = {"f32": "fp32", "f16": "fp16", "i8": "int8", "u8": "int8"}


class Runner(base.Runner):
    def __init__(self, path: Path, options: base.Options) -> None:
        core = openvino.Core()
        try:
            model = core.read_model(path)
        except RuntimeError as error:
            raise InputError(
                f"{path} cannot be loaded by OpenVINO. Keep its .bin file beside it, or export it again.\n{error}"
            ) from None
        metadata = model.get_rt_info(METADATA).astype(dict) if model.has_rt_info(METADATA) else {}
        self.description = Description.parse({key: text.astype(str) for key, text in metadata.items()}, path)
        self.versions = {"openvino": openvino.__version__}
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
