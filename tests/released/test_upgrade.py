"""A lab that release 0.1.0 really made, pushed and pulled, keeps everything through `detlab upgrade`."""

import io
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from mlflow import MlflowClient

from detlab.study.reading import read_study
from tests.dag.conftest import Driver
from tests.released.keep import NET

RELEASE = "c16ed96"
STUDY = """
name: kept
data: {source: demo, demo: {train: 32, val: 8, size: 64}}
train: {epochs: 30, image_size: 64, batch: 8, nominal_batch: 8, optimizer: adamw, lr: 0.02, validate_every: 0}
seeds: [0]
teachers:
  big: {model: net.yaml, train: {epochs: 2}}
runs:
  plain: {model: net.yaml}
students:
  taught: {model: net.yaml, teacher: big, train: {epochs: 2, optimizer: muon}}
exports: [plain]
targets:
  cpu: {runtime: onnxruntime, timing: {runs: 3, warmup: 1}}
registry: {max_latency_ms: {cpu: 1000}, auto_promote: true}  # the application's limit
"""
OWN_STAGE = "  notes:\n    cmd: cp reports/metrics.json notes.json\n    deps: [reports/metrics.json]\n\nplots:"


def git(lab, *arguments):
    return lab("git", "-c", "user.name=test", "-c", "user.email=", *arguments)


@pytest.fixture(scope="module")
def released(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone has no commit {RELEASE}; run `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "0.1.0", filter="data")
    lab = Driver(folder / "lab", run)
    lab.env["PYTHONPATH"] = str(folder / "0.1.0/src")
    run("detlab", "init", lab.root, env=lab.env)
    (lab.root / "net.yaml").write_text(NET)
    (lab.root / "params.yaml").write_text(STUDY)
    (lab.root / "dvc.yaml").write_text((lab.root / "dvc.yaml").read_text().replace("plots:", OWN_STAGE))
    lab("dvc", "repro")
    lab("dvc", "remote", "add", "--default", "shelf", folder / "shelf")
    lab("dvc", "push")
    git(lab, "add", ".")
    git(lab, "commit", "--message", "Results")
    return lab


def weights(lab):
    return {path.parent.name: path.read_bytes() for path in lab.root.glob("runs/[mt]*/*/model.safetensors")}


def latency(lab):
    (export,) = json.loads((lab.root / "reports/results.json").read_text())["exports"]
    return export["p50_ms"]


def test_a_pulled_clone_is_refused_untouched_until_it_is_upgraded_and_then_trains_nothing(released, tmp_path):
    released.run("git", "clone", released.root, tmp_path / "clone")
    lab = Driver(tmp_path / "clone", released.run)
    assert "Run `dvc pull` first" in lab("detlab", "upgrade", status=2).stderr
    assert git(lab, "status", "--porcelain").stdout == ""
    lab("dvc", "pull")
    assert "detlab upgrade" in lab("dvc", "repro", status=255).stderr
    assert "detlab upgrade" in lab("detlab", "plan", status=2).stderr
    assert weights(lab) == weights(released) and git(lab, "status", "--porcelain").stdout == ""

    lab("detlab", "upgrade")
    assert re.search(r"latency_figure: network_p50 +# as in detlab 0.1.0", (lab.root / "params.yaml").read_text())
    distill = read_study(lab.root / "params.yaml").students["taught"].distill
    assert distill.terms == [("mgd", 0.3, ("backbone",), False)]
    assert lab.reasons() == {}
    ran = lab.repro()
    assert not [stage for stage in ran if stage.startswith(("teacher@", "train@", "distill@"))]
    assert len(weights(lab)) == 3 and weights(lab) == weights(released)
    assert latency(lab) == latency(released) and (lab.root / "notes.json").is_file()
    assert "up to date" in lab("detlab", "upgrade").stdout


def registry(lab, copy):
    client = MlflowClient(f"sqlite:///{shutil.copy(next(lab.root.rglob('mlflow.db')), copy)}")
    model = client.get_registered_model("kept")
    decisions = {tag for tag in model.tags if tag.startswith("detlab.decision")}
    return len(client.search_model_versions()), model.aliases, decisions


def test_the_lab_keeps_its_registry_its_resume_state_and_the_models_of_an_earlier_study(released, tmp_path):
    lab = released.copy(tmp_path / "lab")
    before = registry(lab, tmp_path / "before.db")
    assert "champion" in before[1] and before[2]
    lab.env = released.env
    lab.set("teachers.big.train.epochs=1")
    lab.repro("teacher")
    lab.set("runs.long={model: net.yaml, train: {epochs: 40}}")
    dvc = lab.start("train@long-0", until="epoch 2/40")
    for stage in lab.pause(dvc):
        stage.kill()
    dvc.communicate()

    lab.env = {}
    assert "long-0 will go on" in lab("detlab", "upgrade").stdout
    assert "long-0  resuming after epoch" in lab("dvc", "repro", "train").stdout

    lab.set("teachers.big.train.epochs=2", "runs={plain: {model: net.yaml}}")
    assert lab.trained() == set() and weights(lab) == weights(released)
    assert registry(lab, tmp_path / "after.db") == before
    origin = json.loads((lab.root / "runs/models/taught-0/model.json").read_text())["origin"]
    assert origin["part_versions"]["optimizer/muon"] == 1
