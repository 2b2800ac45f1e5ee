"""PyTorch, which runs the stored model itself, folded."""

from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from detlab.deploy.metadata import Description
from detlab.deploy.runtimes import base
from detlab.models import stored
from detlab.models.detector import Detector
from detlab.models.folding import fold
from detlab.models.model_card import ModelCard

# The pixels that pass at once. A CPU gains from batches only while they fit its caches.
_CPU_PIXELS, _GPU_PIXELS = 640 * 640, 8 * 640 * 640


class TensorRunner(base.Runner):
    """A runner whose input and output are tensors."""

    device: torch.device
    dtype: torch.dtype = torch.float32

    def feed(self, pixels: base.Pixels) -> Tensor:
        return torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2).to(self.dtype).div_(255)

    def fetch(self, output: Tensor) -> NDArray[np.float32]:
        return output.float().cpu().numpy()


class Runner(TensorRunner):
    def __init__(self, model: Path | tuple[Detector, ModelCard], options: base.Options) -> None:
        detector, card = stored.load(model, trust=options.trust) if isinstance(model, Path) else model
        self.device, self.dtype = torch.device(options.device), torch.float16 if options.half else torch.float32
        self._network = fold(detector).to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.nms_free = detector.nms_free
        width, height = options.frame or (card.image_size, card.image_size)
        batch = max(1, (_CPU_PIXELS if options.device == "cpu" else _GPU_PIXELS) // (width * height))
        self.description = Description(card.classes, card.class_ids, (width, height), batch)
        self.versions = {"torch": str(torch.__version__)}
        if options.device != "cpu":
            self.versions |= {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}
        self.concurrent = options.many and options.device == "cpu"
        self._threads = 1 if self.concurrent else options.threads
        self._openmp = ThreadpoolController().select(user_api="openmp")

    def forward(self, fed: Tensor) -> Tensor:
        with torch.inference_mode(), self._conditions():
            return self._network(fed)

    def _conditions(self) -> AbstractContextManager[object]:
        if self.device.type == "cuda":
            # TF32 would round FP32 convolutions to ten bits on newer cards.
            return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        # OpenMP's limit is the calling thread's own, while `torch.set_num_threads` would change the caller's program.
        # PyTorch overwrites it when a thread first asks, so ask first.
        torch.get_num_threads()
        return self._openmp.limit(limits=self._threads)

    def precisions(self) -> Counter[str]:
        layers = (layer for layer in self._network.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
        return Counter(f"fp{8 * layer.weight.element_size()}" for layer in layers)
