"""Stores what this version of detlab writes, for every later one to open: `python -m tests.released.keep`."""

import shutil
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import detlab
from detlab.files import value_digest, write_json
from detlab.models.build import build
from detlab.models.built_in import BUILT_IN
from detlab.study.model import ModelSettings
from detlab.study.presets import create_lab
from detlab.study.reading import read_study, yaml
from detlab.tracking.registry.decisions import Decision

STUDY = """
name: kept
data: {source: demo, demo: {train: 64, val: 8, size: 64}}
train: {epochs: 30, image_size: 64, batch: 8, nominal_batch: 8, optimizer: muon, lr: 0.02, warmup_epochs: 1}
seeds: [0]
teachers:
  teacher: {model: net.yaml, dsg: true, msg: true}
runs:
  plain: {model: net.yaml, loss: shape-nwd}
students:
  taught: {model: net.yaml, teacher: teacher}
tables:
  distillation: {baseline: plain, rows: [taught]}
exports: [plain]
targets:
  cpu: {runtime: onnxruntime}
"""
NET = """
reg_max: 4
backbone: [[-1, 1, Conv, [8, 3, 2]], [-1, 1, Conv, [16, 3, 2]], [-1, 1, Conv, [16, 3, 2]], [-1, 1, C2f, [16]]]
head: [[[3], 1, Detect, [nc]]]
"""
FAMILIES = ["drone-n", "yolo-dos", "yolo-dos-baseline", "yolo-ds-n", "faster-rcnn", "retinanet", "yolov9t"]
FAMILIES += [name for name in BUILT_IN if name.endswith(("n", "n-p2")) and name not in FAMILIES]


def layout(name):
    """A built-in model's weights are too large to keep, so their names and shapes stand for them."""
    tensors = build(ModelSettings(model=name), 3).state_dict()
    return value_digest({key: list(tensor.shape) for key, tensor in tensors.items()})


def keep(folder, lab):
    (lab.root / "net.yaml").write_text(NET)
    subprocess.run(["dvc", "repro", "train"], cwd=lab.root, check=True)
    shutil.copy(next(lab.resume.glob("plain-*/state.pt")), folder)
    subprocess.run(["dvc", "repro"], cwd=lab.root, check=True)
    # With every default written out, so that no key can be dropped or change its meaning unnoticed.
    yaml().dump(read_study(lab.params).model_dump(mode="json"), folder / "params.yaml")
    for model in (lab.models / "plain-0", lab.teachers / "teacher"):
        shutil.copytree(model, folder / model.name, ignore=shutil.ignore_patterns("*.jpg"))
    export, evidence = next(lab.exports.rglob("model.onnx")), next(lab.state.rglob("evidence.json"))
    for file in (lab.root / "net.yaml", lab.record, lab.reports / "results.json", export, evidence):
        shutil.copy(file, folder)
    scene = shutil.copy(min(lab.fetched.rglob("*-val/images/*")), folder / "scene.jpg")
    found = {name: detlab.load(folder / name)(scene)[0].rows.tolist() for name in ("plain-0", "teacher", "model.onnx")}
    write_json(folder / "found.json", found)
    write_json(folder / "layouts.json", {name: layout(name) for name in FAMILIES})
    decision = Decision(action="override", champion="2", previous="1", who="test", reason="Smaller", failed=["AP"])
    write_json(folder / "decision.json", decision.model_dump())


if __name__ == "__main__":
    (folder := Path(__file__).parent / version("detlab")).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        keep(folder, create_lab(Path(scratch), STUDY))
