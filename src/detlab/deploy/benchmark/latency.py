"""Times a file on real images: the network alone, and the whole way from image to boxes."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from detlab.data.images import letterbox, read_image, resize_to_fit
from detlab.data.prefetch import prefetch
from detlab.deploy.benchmark.result import BatchTiming, Conditions, ExportFacts, Latency
from detlab.deploy.benchmark.sensors import GpuSensors, Sensors, driver_version, wall_time
from detlab.deploy.export.sample_images import spread
from detlab.deploy.inference.pipeline import Pipeline
from detlab.deploy.runtimes import get_runtime, open_runner, runtime_of
from detlab.deploy.runtimes.base import Options
from detlab.study import devices
from detlab.study.evaluate import EvaluateSettings
from detlab.study.targets import Timing
from detlab.study.workers import fresh_processes

IMAGES = 32
GPU_PAUSE_MS = 200.0
"""A T4 that is kept busy reaches its power cap and slows down."""


def time_file(
    file: Path, options: Options, images: Sequence[Path], timing: Timing, settings: EvaluateSettings
) -> ExportFacts:
    """The file's `timings`, `peak_memory_mb` and `conditions`.

    It runs with the device to itself, in a fresh process, where no earlier model's threads or memory remain.
    """
    with devices.alone(options.device), fresh_processes(1, options.threads) as process:
        return process.submit(_measure, file, options, spread(images, IMAGES), timing, settings).result()


def summarise(milliseconds: Sequence[float], batch: int) -> Latency:
    p50, p95, p99 = np.percentile(milliseconds, [50, 95, 99])
    return Latency(p50_ms=p50, p95_ms=p95, p99_ms=p99, images_per_second=1000 * batch / float(np.mean(milliseconds)))


def _measure(
    file: Path, options: Options, files: list[Path], timing: Timing, settings: EvaluateSettings
) -> ExportFacts:
    cv2.setNumThreads(options.threads)
    images = list(prefetch(read_image, files, options.threads, len(files)))
    on_cpu = options.device == "cpu"
    pause = (0 if on_cpu else GPU_PAUSE_MS) if timing.pause_ms is None else timing.pause_ms
    sensors = Sensors() if on_cpu else GpuSensors(options.device)
    runner = open_runner(file, options)
    frame = runner.description.frame
    settings = settings.model_copy(update={"confidence": timing.confidence})

    def network(chosen: list[np.ndarray]) -> float:
        fed = runner.feed(np.stack([letterbox(resize_to_fit(image, frame), frame) for image in chosen]))
        return sensors.time_device(partial(runner.forward, fed))

    def end_to_end(chosen: list[np.ndarray]) -> float:
        return wall_time(partial(Pipeline(runner, settings, multi_label=False, batch=len(chosen)).detect, chosen))

    def repeat(once: Callable[[list[np.ndarray]], float], batch: int) -> Latency:
        times = []
        for turn in tqdm(range(-timing.warmup, timing.runs), f"Timing batch {batch}", leave=False, disable=None):
            taken = once([images[(turn * batch + place) % len(images)] for place in range(batch)])
            if turn >= 0:
                times.append(taken)
                sensors.sample()
                time.sleep(pause / 1000)
        return summarise(times, batch)

    timings = [
        BatchTiming(batch=batch, network=repeat(network, batch), end_to_end=repeat(end_to_end, batch))
        for batch in sorted({1, *timing.batches})
    ]
    conditions = Conditions(
        hardware=devices.describe(options.device),
        versions=get_runtime(runtime_of(file)).versions(options.device),
        threads=options.threads,
        timer=sensors.timer,
        runs=timing.runs,
        pause_ms=pause,
        driver=driver_version(options.device),
        clock_mhz=_span(sensors.clocks),
        memory_clock_mhz=_span(sensors.memory_clocks),
        throttling=None if sensors.throttling is None else sorted(sensors.throttling),
    )
    return ExportFacts(timings=timings, peak_memory_mb=sensors.peak_memory / 1e6, conditions=conditions)


def _span(values: list[float]) -> tuple[float, float] | None:
    return (min(values), max(values)) if values else None
