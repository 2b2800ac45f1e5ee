"""TensorRT, through Ultralytics' backend."""

from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor
from ultralytics.nn.backends.tensorrt import TensorRTBackend

from detlab.deploy.metadata import Description
from detlab.deploy.runtimes import base
from detlab.deploy.runtimes.tensorrt_engine import built_precisions, read_header
from detlab.deploy.runtimes.torch import TensorRunner
from detlab.errors import InputError
from detlab.study import devices


class Runner(TensorRunner):
    def __init__(self, path: Path, options: base.Options) -> None:
        self._header = read_header(path)
        self.description = Description.parse(self._header, path)
        if options.device == "cpu" or not find_spec("tensorrt"):
            raise InputError(f"{path} needs an NVIDIA GPU and detlab's `tensorrt` extra. Use the ONNX file here.")
        import tensorrt

        self.device = torch.device("cuda", devices.number(options.device))
        self.versions = {"tensorrt": tensorrt.__version__, "cuda": str(torch.version.cuda)}
        built_on, built_by = self._header["hardware"], self._header["tensorrt"]
        if (built_on, built_by) != (devices.describe(options.device), tensorrt.__version__):
            raise InputError(f"{path} fits only a {built_on} with TensorRT {built_by}. Build it again on this machine.")
        self._backend = TensorRTBackend(path, self.device)

    def feed(self, pixels: base.Pixels) -> Tensor:
        # The engine reads raw memory.
        return super().feed(pixels).contiguous()

    def forward(self, fed: Tensor) -> Tensor:
        with torch.cuda.device(self.device):
            return self._backend.forward(fed)[0]

    def precisions(self) -> Counter[str]:
        return built_precisions(self._header, self._backend.model)
