"""What `dvc repro` runs again, and that `detlab plan` says so first. Each test has a moved copy of one finished lab."""

import json
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

import detlab

AFTER = {"evaluate", "export", "report"}
TRAININGS = {"teacher@first", "teacher@second", "train@plain-0", "distill@of-first-0", "distill@of-second-0"}


def trainings(stages):
    return {stage for stage in stages if stage.startswith(("teacher@", "train@", "distill@"))}


@pytest.fixture(scope="module")
def finished(new_lab):
    lab = new_lab()
    assert trainings(lab.waiting()) == TRAININGS
    assert lab.repro() == TRAININGS | AFTER | {"curate", "label", "resolve"}
    return lab


@pytest.fixture
def lab(finished, tmp_path):
    return finished.copy(tmp_path / "moved")


def tracked_runs(lab):
    (database,) = (lab.root / ".detlab").rglob("mlflow.db")
    client = MlflowClient(f"sqlite:///{database}")
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    return sorted(run.info.run_name for run in runs if "seed" in run.data.params)


def test_the_chain_ends_in_results_for_every_run_and_export(finished):
    results = json.loads((finished.root / "reports/results.json").read_text())
    assert {(run["name"], run["seed"], run["teacher"], run["protocol"]) for run in results["runs"]} == {
        ("first", 7, None, "visdrone"),
        ("second", 7, None, "visdrone"),
        ("plain", 0, None, "visdrone"),
        ("of-first", 0, "first", "visdrone"),
        ("of-second", 0, "second", "visdrone"),
    }
    (export,) = results["exports"]
    assert export["p50_ms"] > 0 and export["AP"] is not None and (finished.root / export["file"]).is_file()
    assert "plain" in finished("dvc", "metrics", "show").stdout
    assert "index.html" in finished("dvc", "plots", "show").stdout


def test_a_finished_lab_has_no_work_left_and_refills_a_deleted_mlflow_database(lab):
    assert lab.waiting() == set() and lab.repro() == set()
    before = tracked_runs(lab)
    assert len(before) == len(set(before)) == len(TRAININGS)
    moved = lab.copy(lab.root.with_name("again"))  # MLflow's client would hold the first database open.
    next((moved.root / ".detlab").rglob("mlflow.db")).unlink()
    assert moved.waiting() == {"publish"}
    assert moved.repro() == set() and tracked_runs(moved) == before


def test_changing_one_run_reruns_it_and_what_follows_and_going_back_trains_nothing(lab):
    original, study = lab.weights("plain-0"), (lab.root / "params.yaml").read_text()
    lab.set("runs.plain.train.lr=0.02")
    assert trainings(lab.waiting()) == {"train@plain-0"}
    assert lab.repro("report") == AFTER | {"train@plain-0"}
    assert lab.weights("plain-0") != original

    (lab.root / "params.yaml").write_text(study)
    assert trainings(lab.waiting()) == set()
    assert trainings(lab.repro()) == set() and lab.weights("plain-0") == original
    assert len(tracked_runs(lab)) == len(TRAININGS)


def test_changing_a_teacher_reruns_its_own_students_only(lab):
    lab.set("teachers.second.seed=1")
    assert trainings(lab.waiting()) == {"teacher@second", "distill@of-second-0"}
    assert trainings(lab.repro("distill", "train")) == {"teacher@second", "distill@of-second-0"}


def test_a_new_seed_or_row_trains_only_that_and_a_default_written_out_trains_nothing(lab):
    lab.set("train.lr=0.01", "runs.other={model: yolov8n}")
    assert trainings(lab.waiting()) == {"train@other-0"}
    lab.set("runs={plain: {model: yolo11n}}", "seeds=[0, 5]")
    assert trainings(lab.waiting()) == {"train@plain-5", "distill@of-first-5", "distill@of-second-5"}


def test_a_removed_run_is_moved_aside(lab):
    weights = lab.weights("of-second-0")
    lab.set("students={of-first: {model: yolo11n, teacher: first}}")
    lab.repro("check")
    assert not (lab.root / "runs/models/of-second-0").exists()
    assert (lab.root / ".detlab/orphans/runs/models/of-second-0/model.safetensors").read_bytes() == weights


def test_an_upgrade_that_changes_the_report_runs_only_the_report(lab, tmp_path):
    package = shutil.copytree(Path(detlab.__file__).parent, tmp_path / "upgrade/detlab")
    lab.env["PYTHONPATH"] = str(package.parent)
    with (package / "report/page.py").open("a") as source:
        source.write("EDITED = True\n")
    assert lab.repro("report") == {"report"}


def test_an_estimate_gives_hours_for_the_trainings_that_wait(lab):
    lab.set("runs.plain.train.epochs=1000")
    plan = json.loads(lab("detlab", "plan", "--estimate", "--json").stdout)
    assert {stage["name"]: stage["hours"] for stage in plan["stages"] if stage["hours"]} == {
        "train@plain-0": plan["hours"]
    }
