"""One lab through several nights under `detlab up`, and the review that follows. The tests run in this order."""

import base64
import getpass
import json
import re
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import pytest

from detlab.cli.main import main
from detlab.data.sources.demo import generate
from detlab.files import file_digest, read_json
from detlab.study.data import DemoSettings
from detlab.study.lab import Lab

FINAL = ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]
LEARNS = ["train.epochs=16", "train.optimizer=muon", "train.lr=0.02", "train.nominal_batch=4", "train.mosaic=0"]
"""A model that finds nothing is never registered."""
TRAIN, VAL = "VisDrone2019-DET-train", "VisDrone2019-DET-val"


@pytest.fixture(scope="module")
def up(tiny_lab, background, until, prefect_at, tmp_path_factory):
    from mlflow import MlflowClient

    folder = tmp_path_factory.mktemp("unattended")
    generate(data := folder / "data", DemoSettings(train=32, val=4, size=64))
    lab = tiny_lab(folder / "my lab", *LEARNS, data=str(data))
    (declared := lab.root / "pipelines/deployments/nightly.yaml").parent.mkdir(parents=True)
    declared.write_text("flow: study\nevery_seconds: 10\n")
    command, log = ("detlab", "up", "--prefect-port", 0, "--mlflow-port", 0), folder / "up.log"
    with background(*command, log=log, cwd=lab.root, env={"PREFECT_RUNNER_POLL_FREQUENCY": "2"}) as process:
        until(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        address = dict(re.findall(r"^(Prefect|MLflow) +(\S+)$", log.read_text(), re.MULTILINE))
        prefect = prefect_at(f"{address['Prefect']}/api")
        until(lambda: len(prefect.post("deployments/filter")) == 2)
        ids = {deployment["name"]: deployment["id"] for deployment in prefect.post("deployments/filter")}

        def finished(run):
            return until(lambda: prefect.runs(id={"any_": [run["id"]]}, state={"type": {"any_": FINAL}}), 1200)[0]

        yield SimpleNamespace(
            lab=lab,
            data=data,
            process=process,
            address=address,
            prefect=prefect,
            ids=ids,
            mlflow=MlflowClient(address["MLflow"], address["MLflow"]),
            finished=finished,
            start=lambda name: finished(prefect.post(f"deployments/{ids[name]}/create_flow_run")),
        )


@pytest.fixture
def detlab(up, monkeypatch, capfd):
    """A command, in this process to spare MLflow's import, and against the server."""
    monkeypatch.chdir(up.lab.root)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", up.address["MLflow"])

    def detlab(*arguments, status=0):
        capfd.readouterr()
        found, printed = main(arguments), capfd.readouterr()
        assert found == status, printed
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return detlab


def aliases(up):
    return {alias: str(number) for alias, number in up.mlflow.get_registered_model("demo").aliases.items()}


def versions(client):
    return sorted(str(version.version) for version in client.search_model_versions("name = 'demo'"))


def runs(client):
    return client.search_runs([client.get_experiment_by_name("demo").experiment_id], order_by=["start_time ASC"])


def set_registry(up, text):
    study = re.sub(r"\nregistry:.*", "", up.lab.params.read_text())
    up.lab.params.write_text(f"{study}\nregistry: {text}")


def test_a_schedule_fires_and_leaves_a_challenger_with_its_run(up, until):
    (first, *_) = until(lambda: up.prefect.runs(state={"type": {"any_": ["RUNNING", *FINAL]}}))
    up.prefect.post(f"deployments/{up.ids['nightly']}/pause_deployment")
    assert first["auto_scheduled"]
    assert up.finished(first)["state_name"] == "Completed", up.prefect.logs(first)
    assert aliases(up) == {"challenger": "1"}

    training, report = runs(up.mlflow)
    assert (training.info.run_name, training.info.status) == ("small-0", "FINISHED")
    assert training.data.params["train.epochs"] == "16"
    assert training.data.tags["detlab.dataset"] == read_json(up.lab.models / "small-0/model.json")["origin"]["data"]
    head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=up.lab.root, capture_output=True, text=True).stdout
    assert training.data.tags["mlflow.source.git.commit"] == head.strip()
    results = read_json(up.lab.reports / "results.json")
    assert training.data.metrics["target/cpu/p50_ms"] == results["exports"][0]["p50_ms"]
    curve = [(point.step, point.value) for point in up.mlflow.get_metric_history(training.info.run_id, "loss/cls")]
    assert curve == [(row["epoch"], row["loss/cls"]) for row in read_json(up.lab.models / "small-0/history.json")]
    assert {"index.html", "tables"} <= {file.path for file in up.mlflow.list_artifacts(report.info.run_id)}
    assert up.mlflow.get_model_version("demo", "1").run_id == training.info.run_id

    stages = {"check", "fetch", "curate", "train@small-0", "resolve", "evaluate", "export", "report", "publish"}
    until(lambda: set(up.prefect.tasks(first)) == {*stages, "label", "benchmark@cpu"}, 60)
    ship = results["ship"]
    assert up.mlflow.get_model_version("demo", "1").tags["detlab.run"] == f"{ship['run']}-{ship['seed']}"
    assert f"Ship {ship['file']}" in up.prefect.logs(first)
    assert "small-0  epoch 16/16" in up.prefect.logs(first) and "is empty" not in up.prefect.logs(first)
    assert (up.lab.reports / "tables/summary.md").read_text() in up.prefect.artifact(first)
    assert f"{up.address['MLflow']}/#/experiments/{training.info.experiment_id}" in up.prefect.artifact(first)


def test_a_night_with_nothing_new_trains_and_registers_nothing(up):
    night = up.start("nightly")
    assert night["state_name"] == "Completed"
    assert "epoch" not in up.prefect.logs(night)
    assert (versions(up.mlflow), len(runs(up.mlflow))) == (["1"], 2)


def test_the_servers_refuse_another_page(up):
    start = f"{up.address['Prefect']}/api/deployments/{up.ids['nightly']}/create_flow_run"
    create = f"{up.address['MLflow']}/api/2.0/mlflow/experiments/create"
    for address in (start, create):
        for headers in ({"Origin": "https://elsewhere.example"}, {"Host": "elsewhere.example"}):
            assert httpx.post(address, json={"name": "foreign"}, headers=headers).status_code == 403


def test_the_first_champion_needs_only_the_constraints(up, detlab):
    assert "no earlier champion" in detlab("rollback", status=2)
    detlab("promote")
    assert aliases(up)["champion"] == "1"
    assert "already the champion" in detlab("promote", status=2)


def test_new_images_make_a_new_version_and_the_champion_is_scored_again_on_unseen_ones(up, detlab, tmp_path):
    generate(tmp_path, DemoSettings(seed=1, train=1, val=1, size=64))
    for part in ("images", "annotations"):
        (new,) = (tmp_path / TRAIN / part).iterdir()
        new.rename(up.data / TRAIN / part / f"new{new.suffix}")
        # The champion trained on this one.
        seen = min((up.data / TRAIN / part).iterdir())
        seen.rename(up.data / VAL / part / f"moved{seen.suffix}")
    night = up.start("nightly")
    assert night["state_name"] == "Completed", up.prefect.logs(night)
    assert aliases(up) == {"champion": "1", "challenger": "2"}
    assert [run.info.run_name for run in runs(up.mlflow)] == ["small-0", "report", "small-0"]
    card = up.mlflow.get_model_version("demo", "2").description
    assert "scored again on 4 images, leaving out 1" in card
    assert all(part in card for part in ("AP on small objects", "pedestrian", "Latency on cpu", "Size (MB)"))
    review = detlab("review", "--json")
    assert (review["champion"], review["challenger"]) == ("1", "2")
    assert {"exports", "AP", "AP by class"} <= {check["name"] for check in review["checks"]}


def test_a_failed_check_refuses_and_an_override_is_recorded_and_can_be_rolled_back(up, detlab):
    set_registry(up, "{min_gain: 99, max_small_drop: null, max_class_drop: null, max_latency_ms: {t4: 1000}}")
    refusal = detlab("promote", status=2)
    assert "at least +99" in refusal
    assert "latency on t4: not measured" in refusal
    detlab("promote", "--override", " ", status=2)
    assert aliases(up)["champion"] == "1"

    before = datetime.now(UTC).replace(microsecond=0)
    detlab("promote", "--override", "needed for the trial")
    assert aliases(up)["champion"] == "2"
    decision = detlab("review", "--json")["decisions"][-1]
    assert (decision["action"], decision["reason"]) == ("override", "needed for the trial")
    assert decision["failed"] == ["latency on t4", "AP"]
    assert decision["who"].startswith(getpass.getuser())
    assert before <= datetime.fromisoformat(decision["when"]) <= datetime.now(UTC)

    detlab("rollback")
    assert aliases(up)["champion"] == "1"
    detlab("rollback", status=2)


def test_aliases_that_a_person_moved_stay_where_they_are(up, detlab):
    up.mlflow.set_registered_model_alias("demo", "champion", "2")
    up.mlflow.set_registered_model_alias("demo", "challenger", "1")
    set_registry(up, "{auto_promote: true, min_gain: -100}")
    detlab("stage", "check")
    assert "is version 2" in detlab("stage", "publish")
    assert aliases(up) == {"champion": "2", "challenger": "1"}
    assert detlab("review", "--json")["decisions"][-1]["action"] == "moved in MLflow"
    detlab("rollback")
    assert aliases(up)["champion"] == "1"
    up.mlflow.set_registered_model_alias("demo", "challenger", "2")


def test_the_challenger_answers_a_request_as_the_stored_model_does(up, detlab, background, free_port, tmp_path):
    from detlab import load

    image, port = min((up.data / VAL / "images").iterdir()), free_port()
    (expected,) = load(up.lab.models / "small-0", confidence=0.001).predict(image)
    assert len(expected.rows)
    assert load("@challenger", confidence=0.001).predict(image)[0].rows.tolist() == expected.rows.tolist()
    command = ("mlflow", "models", "serve", "-m", "models:/demo@challenger", "--env-manager", "local", "-p", port)
    with background(*command, log=tmp_path / "log", answers=f"http://127.0.0.1:{port}/ping"):

        def ask(content):
            body = {"dataframe_records": [{"image": base64.b64encode(content).decode()}]}
            return httpx.post(f"http://127.0.0.1:{port}/invocations", json=body | {"params": {"confidence": 0.001}})

        (answer,) = ask(image.read_bytes()).raise_for_status().json()["predictions"]
        assert ask(b"no image").status_code == 400
    found = [box[key] for box in answer["detections"] for key in ("x1", "y1", "x2", "y2", "confidence")]
    assert found == pytest.approx(expected.rows[:, :5].ravel().tolist())


def test_the_weekly_run_flags_a_champion_that_has_become_slower(up):
    source = up.mlflow.get_model_version("demo", "1").source
    (file,) = (up.lab.state / "mlflow").glob(f"**/registered/{source.rpartition('/')[2]}/evidence.json")
    evidence = read_json(file)
    evidence["exports"][0]["p50_ms"] /= 1000
    file.write_text(json.dumps(evidence))
    week = up.start("weekly")
    assert week["state_name"] == "Regressed", up.prefect.logs(week)
    assert up.mlflow.get_model_version("demo", "1").tags["detlab.regressed"] == "true"


def test_what_a_server_missed_while_down_is_published_once(up, detlab, monkeypatch, free_port):
    for run in runs(up.mlflow):
        up.mlflow.delete_run(run.info.run_id)
    with monkeypatch.context() as down:
        down.setenv("MLFLOW_TRACKING_URI", f"http://team:mlflow-secret@127.0.0.1:{free_port()}")
        for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
            down.setenv(name, "")
        said = detlab("stage", "publish") + detlab("review", status=2)
    assert "the next run will publish" in said
    assert "mlflow-secret" not in said
    assert "holds every training" in detlab("stage", "publish")
    assert "holds every training" not in detlab("stage", "publish")
    assert ([run.info.run_name for run in runs(up.mlflow)], versions(up.mlflow)) == (["small-0", "report"], ["1", "2"])


def test_stopping_leaves_no_process(up, all_ended):
    children = up.process.children(recursive=True)
    up.process.send_signal(signal.SIGTERM)
    assert up.process.wait(120) == 0
    assert all_ended(children)


def test_the_store_survives_a_move_and_is_filled_again_when_deleted(up, run, tmp_path, monkeypatch):
    from mlflow import is_tracking_uri_set

    from detlab.tracking.registry.versions import download

    lab = Lab(shutil.move(up.lab.root, tmp_path / "moved"))
    monkeypatch.chdir(lab.root)
    monkeypatch.setenv("DETLAB_CACHE", str(tmp_path / "cache"))
    weights = "model.safetensors"
    assert file_digest(download("demo@challenger") / weights) == file_digest(lab.models / "small-0" / weights)
    assert not is_tracking_uri_set()

    (database := lab.state / "mlflow/mlflow.db").unlink()
    run("dvc", "repro", "--single-item", "publish", cwd=lab.root)
    with closing(sqlite3.connect(database)) as tables:
        assert sorted(tables.execute("SELECT name FROM runs")) == [("report",), ("small-0",)]
        # This study now asks for automatic promotion.
        held = dict(tables.execute("SELECT alias, version FROM registered_model_aliases"))
        assert held == {"challenger": 1, "champion": 1}
