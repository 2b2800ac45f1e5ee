"""PyTorch, which runs a stored model or an Ultralytics checkpoint, folded."""

from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from detlab.deploy.export.forms import STORED, Form
from detlab.deploy.metadata import Description
from detlab.deploy.runtimes import base
from detlab.study.targets import Target

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from detlab.models.detector import Detector
    from detlab.models.model_card import ModelCard

# The pixels that pass at once. A CPU gains from batches only while they fit its caches.
_CPU_PIXELS, _GPU_PIXELS = 640 * 640, 8 * 640 * 640


class TensorRunner(base.Runner):
    """A runner whose input and output are tensors."""

    device: "torch.device"
    dtype: "torch.dtype"

    def feed(self, pixels: base.Pixels) -> "Tensor":
        import torch

        return torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2).to(self.dtype).div_(255)

    def fetch(self, output: "Tensor") -> NDArray[np.float32]:
        return output.float().cpu().numpy()


class Runner(TensorRunner):
    def __init__(self, model: "Path | tuple[Detector, ModelCard]", options: base.Options) -> None:
        import torch
        from threadpoolctl import ThreadpoolController

        from detlab.models import stored
        from detlab.models.checkpoint import read_checkpoint
        from detlab.models.folding import fold

        if isinstance(model, Path):
            model = read_checkpoint(model) if model.is_file() else stored.load(model, trust=options.trust)
        detector, card = model
        self.device, self.dtype = torch.device(options.device), torch.float16 if options.half else torch.float32
        self._network = fold(detector).to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.nms_free = detector.nms_free
        width, height = options.frame or (card.image_size, card.image_size)
        batch = max(1, (_CPU_PIXELS if options.device == "cpu" else _GPU_PIXELS) // (width * height))
        self.description = Description(card.classes, card.class_ids, (width, height), batch)
        self.concurrent = options.many and options.device == "cpu"
        self._threads = 1 if self.concurrent else options.threads
        self._openmp = ThreadpoolController().select(user_api="openmp")

    def forward(self, fed: "Tensor") -> "Tensor":
        import torch

        with torch.inference_mode(), self._conditions():
            return self._network(fed)

    def _conditions(self) -> AbstractContextManager[object]:
        import torch

        if self.device.type == "cuda":
            # TF32 would round FP32 convolutions to ten bits on newer cards.
            return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        # OpenMP's limit is the calling thread's own, while `torch.set_num_threads` would change the caller's program.
        # PyTorch overwrites it when a thread first asks, so ask first.
        torch.get_num_threads()
        return self._openmp.limit(limits=self._threads)

    def precisions(self) -> Counter[str]:
        from torch import nn

        layers = (layer for layer in self._network.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
        return Counter(f"fp{8 * layer.weight.element_size()}" for layer in layers)


class Runtime(base.Runtime):
    suffix, kind, runner = ".pt", STORED, Runner

    def versions(self, device: str) -> dict[str, str]:
        import torch

        if device == "cpu":
            return {"torch": str(torch.__version__)}
        cudnn = torch.backends.cudnn.version()
        return {"torch": str(torch.__version__), "cuda": str(torch.version.cuda), "cudnn": str(cudnn)}

    def obstacle(self, target: Target, device: str) -> str | None:
        return None if device == "cpu" else cuda_obstacle()

    def form(self, target: Target) -> Form:
        return Form(STORED, frame=super().form(target).frame)


def cuda_obstacle() -> str | None:
    import torch

    return None if torch.cuda.is_available() else f"PyTorch cannot use CUDA here. {base.INSTALL}"
