"""A small part of `detlab selftest`. The whole takes minutes."""

import json
import os

import pytest
import torch

from detlab.cli.main import main
from detlab.selftest import suite, training
from detlab.selftest.scenes import SMALL
from detlab.selftest.suite import Check


@pytest.fixture
def run_here(tmp_path, monkeypatch):
    monkeypatch.setenv("DETLAB_CACHE", os.environ["DETLAB_CACHE"])  # So that it is put back.
    yield lambda function, *arguments: suite.run_check(Check("name", function, arguments), "cpu", tmp_path)
    torch.use_deterministic_algorithms(False)


def test_it_runs_without_the_labs_libraries_and_prints_one_json_value(run, tmp_path):
    for name in ("dvc", "mlflow", "prefect", "fiftyone"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    names = ["card", "loader", "train/yolo11n/fp16/plain", "resume/fp32-to-fp32", "export/tensorrt/int8", "speed"]
    report = json.loads(run("detlab", "selftest", "--json", "--only", *names, env={"PYTHONPATH": path}).stdout)
    assert [check["name"] for check in report["checks"]] == names
    assert [check["name"] for check in report["checks"] if check["status"] == "passed"] == [names[1], names[3]]
    assert report["machine"]["versions"]["torch"].startswith(torch.__version__.partition("+")[0])


def test_a_crash_fails_one_check_and_the_rest_still_run(monkeypatch, capsys):
    class Crash:
        def __reduce__(self):
            return os._exit, (1,)

    checks = [
        Check("crash", "outcome:Failed", (Crash(),)),
        Check("absent", "outcome:nothing"),
        Check("slow", "", slow=True),
    ]
    monkeypatch.setattr(suite, "all_checks", lambda: checks)
    assert main(["selftest", "--json"]) == 1
    crash, absent, slow = json.loads(capsys.readouterr().out)["checks"]
    assert (crash["status"], absent["status"], slow["status"]) == ("failed", "failed", "skipped")
    assert "AttributeError" in absent["traceback"] and 'File "/' not in absent["traceback"]


@pytest.mark.parametrize("arguments", [["--only", "exprot"], ["--device", "cuda:99"]])
def test_an_unknown_check_or_device_is_bad_input(arguments):
    assert main(["selftest", *arguments]) == 2


def test_a_loss_unlike_the_cpus_fails(run_here, monkeypatch):
    monkeypatch.setattr(training, "has_bf16", lambda _: True)
    assert run_here("training:train", SMALL, "bf16", "distilled").status == "passed"
    monkeypatch.setattr(training, "_cpu_loss", lambda *_: 1000.0)
    result = run_here("training:train", SMALL, "bf16", "distilled")
    assert result.status == "failed" and "against 1000 on the CPU" in result.detail


def test_weights_that_never_move_fail(run_here, monkeypatch):
    monkeypatch.setattr(torch.optim.SGD, "step", lambda _: None)
    assert "no weight changed" in run_here("training:train", SMALL, "fp32", "plain").detail


@pytest.mark.parametrize("move", [("cpu", "fp16"), ("fp16", "cpu")])
def test_the_resume_check_holds_across_precisions(run_here, monkeypatch, move):
    monkeypatch.setattr(training, "_require", lambda _: None)
    result = run_here("training:resume", *move)
    assert result.status == "passed", result.detail
