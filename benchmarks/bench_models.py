"""Latency in ONNX Runtime: YOLO-DS against YOLOv8, and detlab-n against YOLO11n, exported alike and timed in turns."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from benchmarks import Entry
from detlab.deploy.export.tracing import trace
from detlab.models.build import build
from detlab.models.yolo_ds import Projection
from detlab.study.machine import threads
from detlab.study.model import ModelSettings

ROUNDS = {"n": 100, "s": 50, "m": 24, "l": 16, "x": 12}
SIZE = 640


def session(name: str) -> onnxruntime.InferenceSession:
    torch.manual_seed(0)
    detector = build(ModelSettings(model=name), 80)
    with torch.no_grad():
        # Untrained gates are zero and untrained activations vanish. An exporter or a CPU may treat either specially.
        for module in detector.modules():
            if isinstance(module, Projection):
                module.weight.normal_(std=0.01)
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        detector.maps(torch.rand(2, 3, 128, 128))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    # The session that waits its turn would otherwise spin on the cores of the one being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = trace(detector, np.zeros((1, SIZE, SIZE, 3), np.uint8), any_batch=False)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def compare(name: str, other: str, rounds: int) -> Entry:
    sessions = [session(name), session(other)]
    feed = {sessions[0].get_inputs()[0].name: np.random.default_rng(0).random((1, 3, SIZE, SIZE), np.float32)}
    times: list[list[float]] = [[], []]
    for turn in range(rounds + 2):
        for index in (0, 1) if turn % 2 else (1, 0):
            start = time.perf_counter()
            sessions[index].run(None, feed)
            times[index].append(1000 * (time.perf_counter() - start))
    ours, peer = (statistics.median(each[2:]) for each in times)
    return Entry(f"{name} against {other}, ONNX Runtime", ours, peer, "ms")


def run(scratch: Path) -> Iterator[Entry]:
    for scale, rounds in ROUNDS.items():
        yield compare(f"yolo-ds-{scale}", f"yolov8{scale}", rounds)
    yield compare("detlab-n", "yolo11n", ROUNDS["n"])
