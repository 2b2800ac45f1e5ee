"""Damaged files, leftovers and a second `dvc repro`. Each test has a moved copy of one finished lab."""

import json
import os
import shutil
import signal
import time

import psutil
import pytest

STUDY = """
data: {source: demo, demo: {train: 8, val: 4, size: 64}}
train: {epochs: 2, image_size: 64, batch: 4, validate_every: 0}
seeds: [0, 1]
teachers: {}
runs:
  small: {model: drone-n}
students: {}
exports: [small]
targets:
  cpu: {runtime: onnxruntime, timing: {runs: 3, warmup: 1}}
"""


@pytest.fixture(scope="module")
def finished(new_lab):
    lab = new_lab(STUDY)
    lab.repro("report")
    return lab


@pytest.fixture
def lab(finished, tmp_path):
    return finished.copy(tmp_path / "moved")


def truncate(file):
    os.truncate(file, file.stat().st_size // 2)


def stored(lab, *folders):
    files = (file for folder in folders for file in (lab.root / folder).rglob("*") if file.is_file())
    return {file.relative_to(lab.root): file.read_bytes() for file in files}


def test_truncated_results_and_a_killed_stages_leftovers_are_fixed_without_training(lab):
    folders = ("data", "runs/models", "runs/scores", "runs/exports")
    before = stored(lab, *folders)
    for name in [
        "data/curated/record.npz",
        "runs/models/small-0/model.safetensors",
        "runs/models/small-1/model.json",
        "runs/scores/small-0/diagnosis.json",
        "runs/scores/small-1/scores.json",
        "runs/scores/examples/0.jpg",
        "runs/exports/small-0/onnx-fp32/model.onnx",
        "runs/exports/validation/record.npz",
        "runs/benchmarks/cpu/small-0/measurement.json",
    ]:
        truncate(lab.root / name)
    for folder in (*folders, "runs", "reports"):
        (lab.root / folder / ".draft-0000-killed").write_text("half")

    assert not {stage for stage in lab.repro("report") if stage.startswith("train@")}
    assert stored(lab, *folders) == before
    assert not list(lab.root.rglob(".draft-*"))
    (export,) = json.loads((lab.root / "reports/results.json").read_text())["exports"]
    assert export["p50_ms"] > 0 and export["AP"] == export["reference_AP"]
    assert all("too low to show" in problem for problem in export["problems"])  # Two epochs teach it nothing.


def test_a_truncated_lock_file_is_named_and_deleting_it_trains_nothing(lab):
    os.truncate(lab.root / "dvc.lock", (lab.root / "dvc.lock").read_bytes().rindex(b"outs:") + 2)
    assert "dvc.lock" in lab("detlab", "plan", status=2).stderr
    assert "Delete dvc.lock" in lab("detlab", "doctor", status=1).stdout
    (lab.root / "dvc.lock").unlink()
    assert lab.repro("train") == set()


def test_a_second_repro_is_refused_and_does_not_disturb_the_first(lab):
    lab.set("seeds=[0, 1, 2]")
    first = lab.start("train", until="epoch 1/2")
    stages = lab.pause(first)
    refusal = lab("dvc", "repro", status=255).stderr
    for stage in stages:
        stage.resume()
    assert "is busy" in refusal and f"(PID {first.pid})" in refusal
    first.communicate()
    assert first.returncode == 0 and "train@small-2" not in lab.waiting()


def test_killing_a_stage_ends_its_workers_and_two_workers_score_as_one_does(lab):
    before = stored(lab, "runs/scores")
    shutil.rmtree(lab.root / "runs/scores")
    lab.env["OMP_NUM_THREADS"] = "2"
    dvc = lab.start("evaluate", until="detlab stage evaluate")
    workers = []
    while len(workers) < 2:
        time.sleep(0.1)
        workers = [one for one in psutil.Process(dvc.pid).children(True) if "spawn_main" in str(one.cmdline())]
        assert dvc.poll() is None
    workers[0].parent().send_signal(signal.SIGKILL)
    dvc.communicate(timeout=60)  # The workers share this pipe, so it stays open for as long as one lives.

    assert lab.repro("evaluate") == {"evaluate"}
    assert stored(lab, "runs/scores") == before
