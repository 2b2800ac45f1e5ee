"""Times one call on a device, and watches its clocks, throttling and memory."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from detlab.study import devices

_THROTTLING = {
    "power cap": "SwPowerCap",
    "hardware slowdown": "HwSlowdown",
    "heat": "SwThermalSlowdown",
    "heat (hardware)": "HwThermalSlowdown",
    "power brake": "HwPowerBrakeSlowdown",
}


class Sensors:
    """A CPU's. Make it before the model is loaded, since memory is counted from then."""

    timer: Literal["cuda events", "wall clock"] = "wall clock"

    def __init__(self) -> None:
        self.clocks: list[float] = []
        self.memory_clocks: list[float] = []
        self.throttling: set[str] | None = None
        self.peak_memory = 0
        self._memory_before = self._memory()
        self._throttled_before = _cpu_throttle_counts()

    def time_device(self, call: Callable[[], object]) -> float:
        """Milliseconds of the device's time."""
        return wall_time(call)

    def sample(self) -> None:
        self.peak_memory = max(self.peak_memory, self._memory() - self._memory_before)
        self._read_clocks()

    def _memory(self) -> int:
        return psutil.Process().memory_info().rss

    def _read_clocks(self) -> None:
        if cores := psutil.cpu_freq(percpu=True):
            self.clocks.append(max(core.current for core in cores))
        if self._throttled_before:
            self.throttling = {"heat"} if _cpu_throttle_counts() != self._throttled_before else set()


class GpuSensors(Sensors):
    timer = "cuda events"

    def __init__(self, device: str) -> None:
        import pynvml
        import torch

        self._cuda, self._nvml, self._card = torch.cuda, pynvml, None
        torch.cuda.set_device(devices.number(device))
        # A Jetson answers few of NVML's questions, or none.
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._card = pynvml.nvmlDeviceGetHandleByUUID(devices.gpu(device).uuid)
        super().__init__()

    def time_device(self, call: Callable[[], object]) -> float:
        start, end = self._cuda.Event(enable_timing=True), self._cuda.Event(enable_timing=True)
        self._cuda.synchronize()
        start.record()
        call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    def _memory(self) -> int:
        free, total = self._cuda.mem_get_info()
        return total - free

    def _read_clocks(self) -> None:
        nvml = self._nvml
        if self._card is None:
            return
        with suppress(nvml.NVMLError):
            self.clocks.append(nvml.nvmlDeviceGetClockInfo(self._card, nvml.NVML_CLOCK_SM))
            self.memory_clocks.append(nvml.nvmlDeviceGetClockInfo(self._card, nvml.NVML_CLOCK_MEM))
            flags = nvml.nvmlDeviceGetCurrentClocksEventReasons(self._card)
            seen = {
                cause for cause, flag in _THROTTLING.items() if flags & getattr(nvml, f"nvmlClocksEventReason{flag}")
            }
            self.throttling = seen | (self.throttling or set())


def driver_version(device: str) -> str | None:
    """NVIDIA's driver. None for a CPU, and where NVML does not answer."""
    if device != "cpu":
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            return pynvml.nvmlSystemGetDriverVersion()
    return None


def wall_time(call: Callable[[], object]) -> float:
    """Milliseconds."""
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def _cpu_throttle_counts() -> dict[Path, str]:
    counters = Path("/sys/devices/system/cpu").glob("cpu*/thermal_throttle/core_throttle_count")
    return {counter: counter.read_text() for counter in counters}
