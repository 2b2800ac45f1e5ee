"""`detlab eval` against `yolo val`, on the same ONNX file of Ultralytics' and the same images and YOLO labels.

Each side is a whole command, start-up included, as a user runs it. Both keep 300 boxes down to a confidence of 0.001.
The weights are those of `bench_deploy`: random, with as many candidates as a trained model's.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

from benchmarks import SAMPLES, Entry
from benchmarks.bench_deploy import CLASSES, lifelike, race
from detlab.files import read_json
from detlab.selftest.stock import lend_font, yolo_copy


def ultralytics_onnx(scratch: Path, names: list[str]) -> str:
    detector, _ = lifelike("yolo11n", scratch / "stored")
    network = DetectionModel("yolo11n.yaml", nc=CLASSES, verbose=False)
    network.load_state_dict(detector.network.state_dict())
    network.names = dict(enumerate(names))
    torch.save({"model": network, "train_args": {}}, scratch / "best.pt")
    return YOLO(scratch / "best.pt").export(format="onnx", imgsz=640)


def run(scratch: Path) -> Iterator[Entry]:
    data = yolo_copy(SAMPLES / "visdrone", scratch / "data")
    model, images = ultralytics_onnx(scratch, read_json(data)["names"]), len(list(data.parent.glob("images/val/*")))
    (scratch / "settings/Ultralytics").mkdir(parents=True)
    lend_font(scratch / "settings/Ultralytics")
    environment = os.environ | {"YOLO_CONFIG_DIR": str(scratch / "settings")}
    commands = {
        "ours": ["detlab", "eval", model, "--data", data, "--protocol", "ultralytics", "--max-detections", "300"],
        "peer": ["yolo", "val", "detect", f"model={model}", f"data={data}", "device=cpu", "plots=False"],
    }

    def call(program: str, *arguments: object) -> None:
        command = [Path(sys.executable).with_name(program), *map(str, arguments)]
        subprocess.run(command, cwd=scratch, env=environment, check=True, stdout=subprocess.DEVNULL)

    times = race({name: partial(call, *command) for name, command in commands.items()}, rounds=3)
    yield Entry(f"eval/same-onnx, {images} images, against yolo val", times["ours"], times["peer"], "s")
