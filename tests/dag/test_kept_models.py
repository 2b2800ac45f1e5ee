"""A model is trained again only when its weights could change. Each test has a moved copy of one finished lab."""

import json
import re
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

import detlab
from detlab.data.sources.demo import generate
from detlab.errors import InputError
from detlab.stages.check import checked_study
from detlab.study.data import DemoSettings
from detlab.study.lab import Lab
from tests.released.keep import NET

STUDY = """
name: kept
data: {source: scenes}
train: {epochs: 30, image_size: 64, batch: 8, nominal_batch: 8, optimizer: adamw, lr: 0.02, validate_every: 0}
seeds: [0]
teachers:
  big: {model: net.yaml, train: {epochs: 2}}
runs:
  plain: {model: net.yaml}
students:
  taught: {model: net.yaml, teacher: big, train: {epochs: 2}}
targets: {}
"""


@pytest.fixture(scope="module")
def finished(new_lab):
    lab = new_lab(STUDY)
    generate(lab.root / "scenes", DemoSettings(train=32, val=8, size=64))
    (lab.root / "net.yaml").write_text(NET)
    assert lab.trained() == {"big-0", "plain-0", "taught-0"}
    return lab


@pytest.fixture
def lab(finished, tmp_path):
    return finished.copy(tmp_path / "moved")


def drop_a_label(lab, split):
    file = min(lab.root.glob(f"scenes/*-{split}/annotations/*"))
    file.write_text("".join(file.read_text().splitlines(True)[1:]))


def published(lab, copy):
    (database,) = (lab.root / ".detlab").rglob("mlflow.db")
    client = MlflowClient(f"sqlite:///{shutil.copy(database, copy)}")
    runs = client.search_runs([client.get_experiment_by_name("kept").experiment_id])
    return {run.info.run_id for run in runs}, {version.version for version in client.search_model_versions()}


def ap50(lab):
    return {run["name"]: run["AP50"] for run in json.loads((lab.root / "reports/results.json").read_text())["runs"]}


def test_changes_that_cannot_reach_the_weights_train_and_register_nothing(lab, tmp_path):
    weights, before, scores = lab.weights("plain-0"), published(lab, tmp_path / "before.db"), ap50(lab)
    assert before[1]

    # An upgrade of the installed package, with a new setting, another loss and an editor's swap file.
    package = shutil.copytree(Path(detlab.__file__).parent, tmp_path / "site-packages/detlab")
    lab.env["PYTHONPATH"] = str(package.parent)
    settings = package / "study/train.py"
    settings.write_text(settings.read_text().replace("    epochs: int", "    novelty: int = 3\n    epochs: int", 1))
    with (package / "train/losses/detection_loss.py").open("a") as source:
        source.write("CHANGED = True\n")
    (package / "train/.trainer.py.swp").write_text("swap")

    drop_a_label(lab, "val")
    generate(tmp_path / "more", DemoSettings(seed=9, train=1, val=3, size=64))
    (held_out,) = (tmp_path / "more").glob("*-val")
    shutil.copytree(held_out, lab.root / "scenes" / held_out.name.replace("-val", "-test-dev"))
    (lab.root / "net.yaml").write_text(f"# My network\n{NET}")
    lab.set("train.validate_every=1", "runs={renamed: {model: net.yaml, loss: ciou}}")
    lab.set("teachers={large: {model: net.yaml, train: {epochs: 2}}}", "students.taught.teacher=large")

    assert lab.reasons() == {}
    assert lab.trained() == set()
    assert lab.weights("renamed-0") == weights and published(lab, tmp_path / "after.db") == before
    assert ap50(lab)["renamed"] != scores["plain"]


def test_the_plan_says_why_each_training_will_run_also_from_a_sub_folder(lab):
    lab.set("teachers.big.train.lr=0.001", "runs.other={model: net.yaml, train: {flip: 0}}")
    assert lab.reasons(cwd=lab.root / "scenes") == {
        "teacher@big": "train.lr changed",
        "train@other-0": "has no model yet",
        "distill@taught-0": "its teacher 'big' will be trained",
    }
    (lab.root / "params.yaml").write_text(STUDY)
    drop_a_label(lab, "train")
    generate(lab.root / "more", DemoSettings(seed=9, train=2, val=1, size=64))
    for file in lab.root.glob("more/*-train/*/*"):
        (folder,) = lab.root.glob(f"scenes/*-train/{file.parent.name}")
        shutil.copy(file, folder / f"new-{file.name}")
    stages = ("teacher@big", "train@plain-0", "distill@taught-0")
    assert {stage: reason.partition(";")[0] for stage, reason in lab.reasons().items()} == dict.fromkeys(
        stages, "2 new images, 1 image relabelled"
    )


def test_force_really_trains_also_while_the_finished_state_is_still_there(lab):
    for _ in range(2):
        output = lab("dvc", "repro", "--force", "--single-item", "teacher@big").stdout
        assert "big-0  starting" in output and "epoch 2/2" in output


def test_a_run_goes_on_from_another_on_more_data_and_follows_it(lab):
    weights = lab.weights("plain-0")
    drop_a_label(lab, "train")
    lab.set("runs.plain.follow_data=false", "runs.more={model: net.yaml, weights: plain, train: {epochs: 1}}")
    assert lab.trained("train") == {"more-0"} and lab.weights("plain-0") == weights
    origin = json.loads((lab.root / "runs/models/more-0/model.json").read_text())["origin"]
    assert re.match(r"([\d,]+) of \1 trainable parameters from plain-0", origin["transferred"])

    # With the child listed first, only a dependency in the DAG trains the parent before it.
    child = "more: {model: net.yaml, weights: plain, train: {epochs: 1}}"
    lab.set(f"runs={{{child}, plain: {{model: net.yaml, train: {{epochs: 1, lr: 0.001}}}}}}")
    assert lab.trained("train@more-0") == {"plain-0", "more-0"}

    lab.set(f"runs={{base: {{model: net.yaml, train: {{epochs: 1, lr: 0.001}}}}, {child.replace('plain', 'base')}}}")
    assert lab.trained("train") == set()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["runs.plain.weights=taught", "students.taught.weights=plain"], "plain → taught → plain"),
        (["teachers.big.weights=taught"], "students train after every teacher"),
        (["runs.plain.weights=runs/models/taugth-0"], "Did you mean 'taught'"),
    ],
)
def test_an_impossible_start_is_refused(lab, changes, message):
    lab.set(*changes)
    with pytest.raises(InputError, match=message):
        checked_study(Lab(lab.root))
