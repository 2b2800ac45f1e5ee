"""Exports against a plain ONNX export, and prediction over real files against Ultralytics'.

Both sides have the same weights, thresholds and threads. The weights are random, since speed does not depend on them,
but their BatchNorm statistics come from real images and their class outputs give as many candidates as a trained
model's, so that NMS has its real work to do.

`deploy/export` is the fastest of YOLO-DoS's CPU exports. `deploy/predict` is YOLO11n as an FP32 OpenVINO export.
Each prediction is timed against Ultralytics on the same file and runtime, or for a stored model on its `.pt`.
"""

import io
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import openvino
import torch
from scipy.special import logit
from torch import nn
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

import detlab
from benchmarks import SAMPLES, Entry
from detlab.deploy.export.exporter import Exporter
from detlab.deploy.export.forms import Form
from detlab.deploy.export.sample_images import framed, spread
from detlab.deploy.runtimes import open_runner
from detlab.deploy.runtimes.base import Options, network_input
from detlab.deploy.runtimes.onnxruntime import open_session
from detlab.files import write_json
from detlab.models import stored
from detlab.models.build import build
from detlab.models.detector import DenseDetector
from detlab.models.model_card import ModelCard
from detlab.study import machine
from detlab.study.evaluate import EvaluateSettings
from detlab.study.model import ModelSettings

TRAIN = sorted((SAMPLES / "visdrone/VisDrone2019-DET-train/images").glob("*.jpg"))
VAL = SAMPLES / "visdrone/VisDrone2019-DET-val/images"
CLASSES = 10
SQUARE, WIDE = (640, 640), (640, 384)
"""WIDE is the input that Ultralytics picks for these 16:9 images."""
CANDIDATES = 400
"""Above a confidence of 0.25, for each image: about five for each of VisDrone's 75 objects."""
FAINT_CANDIDATES = 3000
"""Above 0.001, where scoring starts, counting each class of a box."""
CONFIDENCE, MAX_DETECTIONS = 0.25, 300
"""Ultralytics' defaults."""


class _CoreInFp32(openvino.Core):
    """Ultralytics lets OpenVINO take bfloat16 where the CPU has it. Both sides are to compute in one precision."""

    def compile_model(self, model, device_name, config):
        return super().compile_model(model, device_name, config | {"INFERENCE_PRECISION_HINT": "f32"})


def lifelike(name: str, folder: Path) -> tuple[DenseDetector, Exporter]:
    torch.manual_seed(0)
    settings = ModelSettings(model=name)
    detector = build(settings, CLASSES).eval()
    images = torch.from_numpy(network_input(np.concatenate([framed(file, WIDE) for file in spread(TRAIN, 6)])))
    for layer in detector.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1
            nn.init.constant_(layer.weight, 0.5)
    with torch.no_grad():
        detector(images)
        logits = detector.eval()(images)[:, 4:].double().logit()
        sure = logits.amax(1).flatten().topk(CANDIDATES * len(images)).values[-1]
        faint = logits.flatten().topk(FAINT_CANDIDATES * len(images)).values[-1]
        gain = (logit(CONFIDENCE) - logit(0.001)) / (sure - faint)
        for level in detector.head.cv3:
            level[-1].weight *= gain
            level[-1].bias.sub_(sure).mul_(gain).add_(logit(CONFIDENCE))
    ids = list(range(1, CLASSES + 1))
    stored.save(
        folder, detector, ModelCard(architecture=settings, classes=list(map(str, ids)), class_ids=ids, image_size=640)
    )
    return detector, Exporter(folder, TRAIN, EvaluateSettings())


def race(calls: dict[str, Callable[[], object]], rounds: int, repeats: int = 1) -> dict[str, float]:
    """Median seconds a call. The sides take turns, so that a busy moment falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call()
    for _ in range(rounds):
        for name, call in calls.items():
            # The last side's idle threads spin for a moment before they sleep.
            time.sleep(0.3)
            for _ in range(repeats):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(taken) for name, taken in times.items()}


def exports(scratch: Path) -> Iterator[Entry]:
    detector, exporter = lifelike("yolo-dos", scratch / "dos")
    pixels = framed(min(VAL.iterdir()), SQUARE)
    planes, plain = network_input(pixels), io.BytesIO()
    torch.onnx.export(detector, (torch.from_numpy(planes),), plain, input_names=["images"], dynamo=False)
    calls = {"plain": partial(open_session(plain.getvalue(), machine.threads()).run, None, {"images": planes})}
    for form in (Form("onnx"), Form("openvino"), Form("openvino", "int8", calibration_images=16)):
        runner = open_runner(exporter.write(form, scratch / form.name)[0], Options())
        calls[f"{form.kind}-{form.precision}"] = partial(runner.forward, planes)
    times = {name: 1000 * seconds for name, seconds in race(calls, rounds=4, repeats=10).items()}
    peer = times.pop("plain")
    yield Entry("deploy/export", min(times.values()), peer, "ms")
    for name, taken in times.items():
        yield Entry(f"deploy/export-{name}", taken, peer, "ms")


def predictions(scratch: Path) -> Iterator[Entry]:
    detector, exporter = lifelike("yolo11n", scratch / "yolo")
    network = DetectionModel("yolo11n.yaml", nc=CLASSES, verbose=False)
    network.load_state_dict(detector.network.state_dict())
    torch.save({"model": network, "train_args": {}}, scratch / "peer.pt")
    onnx, vino = (exporter.write(Form(kind, frame=WIDE), scratch / f"wide-{kind}")[0] for kind in ("onnx", "openvino"))
    counts: dict[str, int] = {}

    def peer(name: str, file: Path) -> Callable[[], None]:
        model = YOLO(file, task="detect")

        def call() -> None:
            results = model.predict(VAL, device="cpu", verbose=False)
            counts[name] = sum(len(result.boxes) for result in results)

        # Choosing a device leaves Ultralytics with one thread fewer than there are cores.
        model.predict(min(VAL.iterdir()), device="cpu", verbose=False)
        torch.set_num_threads(machine.threads())
        return call

    def ours(name: str, path: Path) -> Callable[[], None]:
        model = detlab.load(path, device="cpu", confidence=CONFIDENCE, max_detections=MAX_DETECTIONS)
        return lambda: counts.update({name: sum(len(found.rows) for found in model.predict(VAL))})

    # Ultralytics knows an OpenVINO export by its folder's name, and reads its input size from a file beside it.
    def folder_for_peer(file: Path) -> Path:
        folder = Path(shutil.copytree(file.parent, f"{file.parent}_openvino_model"))
        facts = {
            "imgsz": WIDE[::-1],
            "stride": 32,
            "batch": 1,
            "task": "detect",
            "names": list(map(str, range(CLASSES))),
        }
        write_json(folder / "metadata.yaml", facts)
        return folder

    sides = {"peer": (peer, scratch / "peer.pt"), "peer-onnx": (peer, onnx), "peer-vino": (peer, folder_for_peer(vino))}
    sides |= {"openvino": (ours, vino), "onnx": (ours, onnx), "stored": (ours, scratch / "yolo")}
    int8 = exporter.write(Form("openvino", "int8", WIDE, calibration_images=16), scratch / "wide-int8")[0]
    sides |= {"int8": (ours, int8), "peer-int8": (peer, folder_for_peer(int8))}
    times = race({name: side(name, path) for name, (side, path) in sides.items()}, rounds=3)
    # Random weights do not survive INT8 as trained ones do, so its boxes are not compared.
    del counts["int8"], counts["peer-int8"]
    if not 0.98 * max(counts.values()) < min(counts.values()):
        raise RuntimeError(f"The sides did not find the same boxes: {counts}")
    yield Entry("deploy/predict", times["openvino"], times["peer-vino"], "s")
    yield Entry("deploy/predict-int8", times["int8"], times["peer-int8"], "s")
    yield Entry("deploy/predict-same-onnx", times["onnx"], times["peer-onnx"], "s")
    yield Entry("deploy/predict-stored-model", times["stored"], times["peer"], "s")


def run(scratch: Path) -> Iterator[Entry]:
    yield from exports(scratch)
    with patch.object(openvino, "Core", _CoreInFp32):
        yield from predictions(scratch)
