"""The small interface through which scoring, timing and prediction meet any runtime."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detlab.deploy.metadata import Description, Frame
from detlab.study import machine

Pixels = NDArray[np.uint8]
"""(B, height, width, 3), RGB."""


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    threads: int = field(default_factory=machine.threads)
    many: bool = False
    """Tune for many images, and not for the latency of one."""
    frame: Frame | None = None
    """For a stored model only, as are the rest: an export has these built in."""
    half: bool = False
    trust: bool = False


class Runner(ABC):
    description: Description
    versions: dict[str, str]
    nms_free: bool = False
    concurrent: bool = False
    """Whether it wants one calling thread for each core, because a call keeps only one busy."""

    def feed(self, pixels: Pixels) -> Any:
        """The network's input, on its device."""
        return network_input(pixels)

    @abstractmethod
    def forward(self, fed: Any) -> Any:
        """The network alone. The output may stay on the device, and the next call may overwrite it."""

    def fetch(self, output: Any) -> NDArray[np.float32]:
        return output

    @abstractmethod
    def precisions(self) -> Counter[str]:
        """How many of the layers with weights were built in each precision."""

    def __call__(self, pixels: Pixels) -> NDArray[np.float32]:
        return self.fetch(self.forward(self.feed(pixels)))


def network_input(pixels: Pixels) -> NDArray[np.float32]:
    """(B, 3, height, width) in 0…1."""
    planes = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    planes /= 255
    return planes
