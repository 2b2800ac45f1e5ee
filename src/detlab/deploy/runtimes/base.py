"""What a runtime provides: a `Runtime` that writes and builds its files, and a `Runner` that runs one."""

import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from detlab.deploy.export.forms import Form
from detlab.deploy.metadata import Description, Frame
from detlab.study import machine
from detlab.study.targets import Target

if TYPE_CHECKING:
    from onnx import ModelProto

    from detlab.deploy.benchmark.result import ExportFacts

Pixels = NDArray[np.uint8]
"""(B, height, width, 3), RGB."""
INSTALL = "Run `python -m detlab.project.install`"
"""The fix where a GPU library is missing, or does not fit the driver."""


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
    """A loaded model. It is made from a path and `Options`, and raises InputError if the file cannot be loaded."""

    description: Description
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


class Runtime(ABC):
    """A runtime's file type, export and loading.

    Its module imports the library only inside methods, so that a study can be planned without it.
    """

    suffix: str
    """Of the file that it loads."""
    kind: str
    """Of the portable file that it needs: one that its `save` writes, or another runtime's that its `build` reads."""
    builds: bool = False
    """Whether the file that it loads is built on the device, and fits no other kind of device."""
    runner: Any
    """Its subclass of `Runner`."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def versions(self, device: str) -> dict[str, str]:
        """The libraries that decide its speed. A target is measured again when they change."""

    def obstacle(self, target: Target, device: str) -> str | None:
        """Why the software on this machine cannot run the target on this device, and the fix."""
        return None

    def form(self, target: Target) -> Form:
        """The portable file that the target needs."""
        frame = (target.input.width, target.input.height) if target.input else None
        images = target.calibration_images if target.precision == "int8" else 0
        return Form(self.kind, target.precision, frame, target.max_batch, target.nms, images)

    def save(self, model: "ModelProto", description: Description, calibration: Sequence[Path], file: Path) -> None:
        """Write the portable file, from an FP32 or FP16 graph. With `calibration` images, quantise it to INT8."""
        raise NotImplementedError

    def build(self, source: Path, file: Path, target: Target, device: str, calibration: Sequence[Path]) -> None:
        """Write the file for this device, from the portable one. Raises RuntimeError if that cannot be done."""
        raise NotImplementedError

    def notes(self, target: Target, facts: "ExportFacts") -> list[str]:
        """What a reader of the target's figures should know."""
        return []

    def copy_for_serving(self, file: Path, folder: Path) -> list[Path]:
        """Write the model into `folder` as a server reads it, and list the files, the main one first."""
        return [Path(shutil.copyfile(file, folder / f"model{self.suffix}"))]


def network_input(pixels: Pixels) -> NDArray[np.float32]:
    """(B, 3, height, width) in 0…1."""
    planes = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    planes /= 255
    return planes
