import json
import os
import subprocess

import psutil
import pytest
from mlflow import MlflowClient

from detlab.errors import InputError
from detlab.project.search.space import Space
from detlab.study.reading import read_study, validate, yaml
from detlab.study.schema import Study
from tests.released.keep import NET

STUDY = """
name: hunt
data: {source: demo, demo: {train: 32, val: 8, size: 64}}
train: {epochs: 24, image_size: 64, batch: 8, nominal_batch: 8, optimizer: muon, lr: 0.02, mosaic: 0}
seeds: [0]
teachers: {}
runs:
  plain: {model: net.yaml}  # where it starts
students: {}
targets:
  cpu: {runtime: onnxruntime, timing: {runs: 3, warmup: 1}}
search:
  models: [net.yaml]
  image_sizes: [64]
  precisions: [fp32]
  train: {lr: [0.02, 0.01, 0.03, 0.0000001]}
"""
SEARCH = ("detlab", "search", "--latency", "10000", "--target", "cpu", "--hours", "1", "--json")


def test_a_killed_search_goes_on_and_ends_in_runs_that_the_study_confirms(new_lab):
    lab = new_lab(STUDY)
    (lab.root / "net.yaml").write_text(NET)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*SEARCH, "--jobs", "1"], cwd=lab.root, env=os.environ, **pipes) as search:
        said = []
        for line in search.stdout:
            said.append(line)
            if line.startswith("trial 0:"):
                break
        assert said[-1].startswith("trial 0:"), "".join(said)
        workers = psutil.Process(search.pid).children(recursive=True)
        search.kill()
    _, alive = psutil.wait_procs(workers, timeout=30)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)

    done = lab(*SEARCH, "--jobs", "2")
    assert "trial 0:" not in done.stderr and "takes" not in done.stderr and "validation split chose" in done.stderr
    found = json.loads(done.stdout)
    trials = json.loads((lab.root / "searches/search-cpu.json").read_text())["trials"]
    assert sorted(trial["run"]["train"]["lr"] for trial in trials) == [1e-7, 0.01, 0.02, 0.03]
    assert f"{trials[0]['AP']:.2f} AP" in said[-1]
    assert (found["trials"], found["best"]["AP"]) == (4, max(trial["AP"] for trial in trials))
    client = MlflowClient(f"sqlite:///{lab.root}/.detlab/mlflow/mlflow.db")
    logged = client.search_runs([client.get_experiment_by_name("hunt").experiment_id])
    assert sorted(run.data.metrics["AP"] for run in logged) == sorted(trial["AP"] for trial in trials)

    text, study, best = (
        (lab.root / "params.yaml").read_text(),
        read_study(lab.root / "params.yaml"),
        found["best"]["name"],
    )
    assert "# where it starts" in text and study.tables["search-cpu"].members[:2] == ["plain", best]
    assert study.registry.max_latency_ms == {"cpu": 10000} and best in study.exports
    assert json.loads(lab(*SEARCH).stdout) == found and (lab.root / "params.yaml").read_text() == text


def test_a_limit_that_nothing_meets_is_refused_before_any_training(new_lab):
    lab = new_lab(STUDY)
    (lab.root / "net.yaml").write_text(NET)
    assert "no model meets it on cpu" in lab("detlab", "search", "--latency", "0.0001", status=2).stderr
    assert not list(lab.root.glob(".detlab/searches/*/trials")) and (lab.root / "params.yaml").read_text() == STUDY
    assert "Did you mean 'cpu'" in lab("detlab", "search", "--latency", "5", "--target", "cpus", status=2).stderr


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"train": {"lrr": [1]}}, "Did you mean 'lr'"),
        ({"train": {"mosaic": {"low": 0, "high": 2}}}, "less than or equal to 1"),
        ({"train": {"image_size": [64]}}, r"search\.image_sizes"),
        ({"models": ["old.pt"]}, "not a run that can be trained"),
    ],
)
def test_an_impossible_space_is_refused(search, message):
    with pytest.raises(InputError, match=message):
        Space(validate(Study, yaml().load(STUDY) | {"search": search}, ""), "plain").check()


def test_the_default_space_has_pretrained_models_only_if_the_study_has_one():
    def pretrained(run):
        space = Space(validate(Study, yaml().load(STUDY) | {"search": {}, "runs": {"plain": run}}, ""), "plain")
        space.check()
        return [bool(each.timm_name and each.pretrained) for each in map(space.run, space.models)]

    assert pretrained({"model": "yolo11n"}) == [False] * 6
    assert pretrained({"model": "detlab-n"}) == [True] * 4
