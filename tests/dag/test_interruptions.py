"""Edits, kills and other processes, while a real training runs under DVC."""

import json
import shutil

import psutil
import pytest

STUDY = """
data: {source: demo, demo: {train: 12, val: 4, size: 64}}
train: {epochs: 8, image_size: 64, batch: 4, nominal_batch: 8, close_mosaic: 2, validate_every: 0}
seeds: [0]
teachers:
  teacher: {model: yolo11n, train: {epochs: 1}}
runs:
  own: {model: yolo11n, plugin: blocks.py}
students:
  student: {model: yolo11n, teacher: teacher}
targets: {}
"""
BLOCKS = """
import detlab, torch

@detlab.register_block
class Nothing(torch.nn.Identity):
    pass
"""


@pytest.fixture(scope="module")
def ready(new_lab):
    lab = new_lab(STUDY)
    (lab.root / "blocks.py").write_text(BLOCKS)
    lab.repro("resolve")
    return lab


@pytest.fixture
def lab(ready, tmp_path):
    return ready.copy(tmp_path / "lab")


def test_a_killed_distillation_goes_on_in_another_clone_to_the_same_bits(lab, tmp_path):
    unbroken, clone = lab.copy(tmp_path / "unbroken"), lab.copy(tmp_path / "clone")
    unbroken.repro("distill")
    lab.env = clone.env = {"DETLAB_RESUME": str(tmp_path / "drive")}

    dvc = lab.start("distill", until="epoch 1/8")
    stages = lab.pause(dvc)
    dvc.kill()
    dvc.wait()
    for stage in stages:
        stage.resume()
    assert not psutil.wait_procs(stages[:1], timeout=30)[1] or stages[0].status() == psutil.STATUS_ZOMBIE
    assert not (lab.root / "runs/models/student-0").exists()
    shutil.rmtree(lab.root, ignore_errors=True)

    assert "resuming after epoch" in clone("dvc", "repro", "distill").stdout
    assert clone.weights("student-0") == unbroken.weights("student-0")


def test_an_edit_made_while_a_run_trains_is_never_cached_as_its_input(lab):
    def train_while(edit, until):
        dvc = lab.start("train", until)
        stages = lab.pause(dvc)
        edit()
        for stage in stages:
            stage.resume()
        return dvc.communicate()[0], dvc.returncode

    output, status = train_while(lambda: (lab.root / "blocks.py").write_text(BLOCKS + "EDITED = True"), "epoch 1/8")
    assert status and "was edited after" in output
    assert not (lab.root / "runs/models/own-0").exists()

    (lab.root / "blocks.py").write_text(BLOCKS)
    _, status = train_while(lambda: lab.set("train.lr=0.5", "train.epochs=1"), "resuming after epoch 8")
    card = lab.root / "runs/models/own-0/model.json"
    assert status == 0 and json.loads(card.read_text())["origin"]["settings"]["train"]["lr"] == 0.01
    assert "train@own-0" in lab.waiting()
    assert "own-0  starting" in lab("dvc", "repro", "train").stdout
    assert json.loads(card.read_text())["origin"]["settings"]["train"]["lr"] == 0.5


RECORD_EACH_RANK = """
import os
from safetensors.torch import save_file
from detlab.train.trainer import Trainer

train = Trainer.train

def recording(self, folder):
    yield from train(self, folder)
    parameters = {name: value.detach().contiguous() for name, value in self.objective.named_parameters()}
    save_file(parameters, f"rank-{os.environ['RANK']}.safetensors")

if "RANK" in os.environ and train.__name__ == "train":
    Trainer.train = recording
"""


def test_two_processes_end_with_equal_weights_and_one_writes(lab):
    (lab.root / "spy.py").write_text(BLOCKS + RECORD_EACH_RANK)
    lab.set("students.student.plugin=spy.py", "students.student.train.epochs=2")
    lab.env["DETLAB_TORCHRUN"] = (
        "--nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    )
    lab.env["GLOO_SOCKET_IFNAME"] = "lo"
    output = lab("dvc", "repro", "distill").stdout
    assert output.count("epoch 2/2") == 1 and "2 processes" in output
    assert (lab.root / "rank-0.safetensors").read_bytes() == (lab.root / "rank-1.safetensors").read_bytes()
    assert len(json.loads((lab.root / "runs/models/student-0/history.json").read_text())) == 2
