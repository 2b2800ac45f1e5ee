import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

TINY = ["train.epochs=1", "train.image_size=64", "train.batch=4", "train.validate_every=0", "seeds=[0]"]
ONE_RUN = ["name=demo", "teachers={}", "runs={small: {model: net.yaml}}", "students={}", "tables={}", "exports=[small]"]
NET = """
reg_max: 4
backbone: [[-1, 1, Conv, [8, 3, 2]], [-1, 1, Conv, [16, 3, 2]], [-1, 1, Conv, [16, 3, 2]], [-1, 1, C2f, [16]]]
head: [[[3], 1, Detect, [nc]]]
"""


def _until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.3)
    return value


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _family(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _kill(process):
    for member in _family(process):
        with suppress(psutil.NoSuchProcess):
            member.kill()


@contextmanager
def _background(*command, log, cwd=None, env=None, answers=None):
    with log.open("w") as output:
        process = psutil.Popen(
            [str(part) for part in command],
            cwd=cwd or log.parent,
            env=os.environ | (env or {}),
            stdout=output,
            stderr=subprocess.STDOUT,
        )

    def ready():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(answers).is_success

    try:
        if answers:
            _until(ready)
        yield process
    finally:
        _kill(process)
        process.wait()


@pytest.fixture(scope="session")
def until():
    """Waits for a condition, and gives its value."""
    return _until


@pytest.fixture(scope="session")
def free_port():
    return _free_port


@pytest.fixture(scope="session")
def background():
    """Runs a command for the length of a `with` block, then kills it and whatever it started."""
    return _background


@pytest.fixture(scope="session")
def kill():
    return _kill


@pytest.fixture(scope="session")
def all_ended():
    def all_ended(processes):
        def ended(process):
            with suppress(psutil.NoSuchProcess):
                return process.status() == psutil.STATUS_ZOMBIE
            return True

        return _until(lambda: all(map(ended, processes)), 60)

    return all_ended


@pytest.fixture(scope="session")
def tiny_lab():
    """Makes a lab whose study trains one small model for one epoch."""
    from detlab.study.presets import compose, create_lab

    def tiny_lab(folder, *settings, data=None):
        timing = "targets={cpu: {runtime: onnxruntime, timing: {runs: 5, warmup: 1}}}"
        lab = create_lab(folder, compose("demo-papers", data, [*TINY, *ONE_RUN, timing, *settings]))
        (lab.root / "net.yaml").write_text(NET)
        return lab

    return tiny_lab


class Prefect:
    """The server's REST API, which tests read in order to see what its UI would show."""

    def __init__(self, api):
        self.api, self.client = api, httpx.Client(base_url=api, timeout=60)

    def post(self, path, **body):
        def answered():
            # 503 means that SQLite is busy. Prefect's own client tries again too.
            response = self.client.post(path, json=body)
            return response.status_code != 503 and response

        response = _until(answered, 60).raise_for_status()
        return response.json() if response.content else None

    def runs(self, **filters):
        return self.post("flow_runs/filter", sort="EXPECTED_START_TIME_ASC", flow_runs=filters)

    def tasks(self, run):
        return {task["name"]: task for task in self.post("task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})}

    def logs(self, run):
        lines = []
        while page := self.post("logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}}, offset=len(lines)):
            lines += [entry["message"] for entry in page]
        return "\n".join(lines)

    def artifact(self, run):
        (found,) = self.post("artifacts/filter", artifacts={"flow_run_id": {"any_": [run["id"]]}})
        return found["data"]


@pytest.fixture(scope="session")
def prefect_at():
    return Prefect


@pytest.fixture(scope="session")
def team_prefect(tmp_path_factory):
    """A server that asks for a password, which its address carries."""
    home, port = tmp_path_factory.mktemp("prefect"), _free_port()
    settings = {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_API_AUTH_STRING": "team:prefect-secret",
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    command = ("prefect", "--no-prompt", "server", "start", "--host", "127.0.0.1", "--port", port)
    with _background(*command, log=home / "log", env=settings, answers=f"http://127.0.0.1:{port}/api/health"):
        yield Prefect(f"http://team:prefect-secret@127.0.0.1:{port}/api")
