"""A user's checkpoint, model YAML and block, through the stages."""

import json
import shutil

import torch
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils import ROOT

STUDY = """
data: {source: demo, demo: {train: 8, val: 4, size: 64}}
train: {epochs: 1, image_size: 64, batch: 4, validate_every: 0}
seeds: [0]
teachers:
  given: {model: given.pt}
runs: {}
students:
  mine: {model: mine.yaml, plugin: blocks.py, options: {gain: 2}, weights: given.pt, teacher: given}
exports: [mine]
targets:
  cpu: {runtime: onnxruntime, timing: {runs: 3, warmup: 1}}
"""
BLOCKS = """
import detlab, torch

@detlab.register_block
class Gain(torch.nn.Module):
    def __init__(self, channels, gain=1):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.full((channels, 1, 1), float(gain)))

    def forward(self, x):
        return x * self.gain
"""


def test_a_checkpoint_with_other_classes_teaches_and_starts_a_model_with_a_users_block(new_lab):
    lab = new_lab(STUDY)
    given = DetectionModel("yolo11n.yaml", nc=3, verbose=False)
    given.names = dict(enumerate(["zebra", "car", "kite"]))
    torch.save({"model": given, "train_args": {"imgsz": 96}}, lab.root / "given.pt")
    stock = (ROOT / "cfg/models/11/yolo11.yaml").read_text()
    (lab.root / "mine.yaml").write_text(stock.replace("[-1, 2, C2PSA, [1024]]", "[-1, 1, Gain, []]"))
    (lab.root / "blocks.py").write_text(BLOCKS)

    lab.repro("report")

    results = json.loads((lab.root / "reports/results.json").read_text())
    assert {run["name"]: run["teacher"] for run in results["runs"]} == {"given": None, "mine": "given"}
    (export,) = results["exports"]
    assert export["p50_ms"] > 0 and export["AP"] == export["reference_AP"]
    assert all("too low to show" in problem for problem in export["problems"])  # One epoch teaches it nothing.
    assert json.loads((lab.root / "runs/teachers/given/model.json").read_text())["image_size"] == 64
    assert json.loads((lab.root / "runs/teachers/given/history.json").read_text()) == []
    assert "given.pt" in json.loads((lab.root / "runs/models/mine-0/model.json").read_text())["origin"]["transferred"]
    (lab.root / "blocks.py").write_text(BLOCKS + "EDITED = True\n")
    assert {stage for stage in lab.waiting() if "@" in stage} == {"distill@mine-0", "benchmark@cpu"}

    # A stored model is a row like a checkpoint: scored once, at its own size, and never trained.
    shutil.copytree(lab.root / "runs/models/mine-0", lab.root / "kept/mine")
    lab.set("teachers={}", "students={}", "exports=[]", "seeds=[3, 4]", "train.image_size=128")
    lab.set("runs.old={model: kept/mine}")
    assert lab.trained("report") == set()
    (row,) = json.loads((lab.root / "reports/results.json").read_text())["summaries"]
    assert (row["name"], row["seeds"]) == ("old", [3]) and "at 64 px" in row["caveats"]
    assert lab.weights("old-3") == (lab.root / "kept/mine/model.safetensors").read_bytes()
