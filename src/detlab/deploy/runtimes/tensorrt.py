"""TensorRT, through Ultralytics' builder and backend."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from detlab.deploy.export.forms import Form
from detlab.deploy.metadata import Description
from detlab.deploy.runtimes import base
from detlab.deploy.runtimes.torch import TensorRunner, cuda_obstacle
from detlab.errors import InputError
from detlab.study import devices
from detlab.study.targets import Target

if TYPE_CHECKING:
    from torch import Tensor

    from detlab.deploy.benchmark.result import ExportFacts


class Runner(TensorRunner):
    def __init__(self, path: Path, options: base.Options) -> None:
        import torch
        from ultralytics.nn.backends.tensorrt import TensorRTBackend

        from detlab.deploy.runtimes.tensorrt_engine import read_header

        self._header = read_header(path)
        self.description = Description.parse(self._header, path)
        if options.device == "cpu" or not find_spec("tensorrt"):
            raise InputError(f"{path} needs an NVIDIA GPU and TensorRT. Use the ONNX file here.")
        import tensorrt

        self.device, self.dtype = torch.device("cuda", devices.number(options.device)), torch.float32
        if "hardware" not in self._header:
            raise InputError(f"{path} was not built by detlab. Use the ONNX file that it was built from.")
        built_on, built_by = self._header["hardware"], self._header["tensorrt"]
        if (built_on, built_by) != (devices.describe(options.device), tensorrt.__version__):
            raise InputError(f"{path} fits only a {built_on} with TensorRT {built_by}. Build it again on this machine.")
        try:
            self._backend = TensorRTBackend(path, self.device)
        except (AttributeError, RuntimeError) as error:  # TensorRT gives None for an engine that it refuses.
            raise InputError(f"{path} cannot be loaded by TensorRT ({error}). Build it again.") from None

    def feed(self, pixels: base.Pixels) -> "Tensor":
        # The engine reads raw memory.
        return super().feed(pixels).contiguous()

    def forward(self, fed: "Tensor") -> "Tensor":
        import torch

        with torch.cuda.device(self.device):
            return self._backend.forward(fed)[0]

    def precisions(self) -> Counter[str]:
        from detlab.deploy.runtimes.tensorrt_engine import built_precisions

        return built_precisions(self._header, self._backend.model)


class Runtime(base.Runtime):
    suffix, kind, runner, builds = ".engine", "onnx", Runner, True

    def versions(self, device: str) -> dict[str, str]:
        import tensorrt
        import torch

        return {"tensorrt": tensorrt.__version__, "cuda": str(torch.version.cuda)}

    def obstacle(self, target: Target, device: str) -> str | None:
        try:
            import tensorrt
        except (ImportError, OSError) as error:
            return f"TensorRT cannot be imported ({error}). {base.INSTALL}"
        from detlab.deploy.runtimes.tensorrt_engine import is_strongly_typed

        if target.precision == "int8" and is_strongly_typed(tensorrt.__version__) and not find_spec("modelopt"):
            return f"INT8 on TensorRT {tensorrt.__version__} needs ModelOpt. {base.INSTALL}"
        return cuda_obstacle()

    def form(self, target: Target) -> Form:
        form = super().form(target)
        # INT8 is calibrated while the engine is built, in the way that the installed TensorRT needs.
        return replace(form, precision="fp32", calibration_images=0) if form.precision == "int8" else form

    def build(self, source: Path, file: Path, target: Target, device: str, calibration: Sequence[Path]) -> None:
        from detlab.deploy.runtimes.tensorrt_engine import build_engine

        build_engine(source, file, target.precision, device, calibration)

    def notes(self, target: Target, facts: "ExportFacts") -> list[str]:
        lacking = ", ".join(facts.not_in_tensorrt)
        return [f"TensorRT 10.0's parser does not read {lacking}."] if lacking else []

    def copy_for_serving(self, file: Path, folder: Path) -> list[Path]:
        from detlab.deploy.runtimes.tensorrt_engine import bare_engine

        (folder / "model.plan").write_bytes(bare_engine(file))
        return [folder / "model.plan"]
