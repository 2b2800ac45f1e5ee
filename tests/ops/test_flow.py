"""`detlab run` on a team's Prefect server: first on small pipelines of shell commands, then for real on Ray."""

import re
import secrets
import shutil
import signal
import tempfile
from ipaddress import ip_address

import psutil
import pytest

from detlab.files import read_json

PIPELINE = """
stages:
  teacher:
    matrix: {run: "${teachers}"}
    cmd: sh stage.sh teachers/${item.run}
    deps: [stage.sh]
    outs: ["runs/teachers/${item.run}"]
  train:
    matrix: {run: "${runs}", seed: "${seeds}"}
    cmd: sh stage.sh models/${item.run}
    deps: [stage.sh]
    outs: ["runs/models/${item.run}"]
  resolve:
    cmd: sh stage.sh lessons
    deps: [runs/teachers]
    outs: [runs/lessons]
  distill:
    matrix: {run: "${students}", seed: "${seeds}"}
    cmd: sh stage.sh models/${item.run}
    deps: [runs/lessons]
    outs: ["runs/models/${item.run}"]
"""
STAGE = """
echo "$DVC_STAGE" >> started
echo "working on $1 with s3://key:remote-secret@bucket"
case $1 in
  teachers/good) touch good-began; until [ -e bad-began ]; do sleep 0.1; done ;;
  teachers/bad)
    touch bad-began; until [ -e good-began ]; do sleep 0.1; done
    if [ ! -e fixed ]; then
      mkdir -p .detlab/refusals; echo "no such file" > ".detlab/refusals/$DVC_STAGE"; exit 2
    fi ;;
  models/flaky) if [ ! -e failed-once ]; then touch failed-once; exit 1; fi ;;
  models/held) until [ -e released ]; do sleep 0.1; done ;;
  models/endless) sleep 3600 & echo $! > sleeper.draft; mv sleeper.draft sleeper; wait ;;
esac
mkdir -p "runs/$1" && echo "$1" > "runs/$1/result"
"""
MODEL = "model: yolov8n"
RAY_AGENTS = ("dashboard_agent_listen", "metrics_agent", "runtime_env_agent", "metrics_export")


@pytest.fixture
def shell_lab(tiny_lab, tmp_path):
    def shell_lab(*settings):
        lab = tiny_lab(tmp_path / "lab", "exports=[]", *settings)
        (lab.root / "dvc.yaml").write_text(PIPELINE)
        (lab.root / "stage.sh").write_text(STAGE)
        return lab.root

    return shell_lab


@pytest.fixture
def team(team_prefect):
    return {"PREFECT_API_URL": team_prefect.api}


def started(root):
    lines = (root / "started").read_text().split()
    (root / "started").write_text("")
    return sorted(lines)


def test_a_failure_stops_only_what_needs_it_and_only_temporary_faults_are_retried(
    shell_lab, run, team, team_prefect, until
):
    root = shell_lab(
        f"teachers={{good: {{{MODEL}}}, bad: {{{MODEL}}}}}",
        f"runs={{flaky: {{{MODEL}}}}}",
        f"students={{lucky: {{{MODEL}, teacher: good}}, orphan: {{{MODEL}, teacher: bad}}}}",
    )
    # Each teacher waits for the other to begin, so this ends only if they run side by side.
    done = run("detlab", "run", "--jobs", 2, cwd=root, env=team, status=2)
    assert started(root) == ["distill@lucky-0", "resolve", "teacher@bad", "teacher@good", *["train@flaky-0"] * 2]
    assert "teacher@bad: no such file" in done.stderr
    assert "Traceback" not in done.stderr
    assert "Not run as a result: distill@orphan-0" in done.stderr
    flow_run = team_prefect.runs()[-1]
    logs = team_prefect.logs(flow_run)
    assert "working on models/lucky with s3://bucket" in logs
    assert "-secret" not in logs + done.stdout + done.stderr

    (root / "fixed").touch()
    run("dvc", "repro", cwd=root)
    assert started(root) == ["distill@orphan-0", "resolve", "teacher@bad"]

    run("detlab", "run", cwd=root, env=team)
    assert started(root) == []
    flow_run = team_prefect.runs()[-1]
    until(lambda: [task["state_name"] for task in team_prefect.tasks(flow_run).values()] == ["Cached"] * 6, 60)


def test_a_run_on_an_empty_data_folder_does_not_look_healthy(shell_lab, run, team, team_prefect, tmp_path):
    (drive := tmp_path / "drive/lost+found").mkdir(parents=True)
    root = shell_lab(f"data.source={drive.parent}", "runs={}", f"teachers={{plain: {{{MODEL}}}}}")
    assert str(drive.parent) in run("detlab", "run", cwd=root, env=team, status=2).stderr
    flow_run = team_prefect.runs()[-1]
    assert (flow_run["state_type"], flow_run["state_name"]) == ("FAILED", "NoData")


def test_overlapping_runs_queue_and_cancelling_or_killing_one_stops_its_processes(
    shell_lab, background, team, team_prefect, until, all_ended, tmp_path
):
    root = shell_lab(f"runs={{endless: {{{MODEL}}}}}")

    def sleeper():
        process = psutil.Process(int(until(lambda: (root / "sleeper").exists() and (root / "sleeper").read_text())))
        (root / "sleeper").unlink()
        return process

    with background("detlab", "run", log=tmp_path / "first", cwd=root, env=team) as first:
        first_sleeper, flow_run = sleeper(), team_prefect.runs()[-1]
        with background("detlab", "run", log=tmp_path / "second", cwd=root, env=team) as second:
            until(lambda: "Waiting for another run" in (tmp_path / "second").read_text())
            assert started(root).count("train@endless-0") == 1

            team_prefect.post(f"flow_runs/{flow_run['id']}/set_state", state={"type": "CANCELLING"})
            assert first.wait(120) == 1
            assert all_ended([first_sleeper])
            assert team_prefect.runs(id={"any_": [flow_run["id"]]})[0]["state_type"] == "CANCELLED"

            sleeper()
            children = second.children(recursive=True)
            second.send_signal(signal.SIGKILL)
            assert all_ended(children)


def test_losing_the_prefect_server_ends_in_a_message_and_keeps_the_work(
    shell_lab, background, run, until, kill, tmp_path
):
    root, log = shell_lab(f"runs={{held: {{{MODEL}}}}}"), tmp_path / "log"
    (root / "runs/teachers").mkdir(parents=True)
    with background("detlab", "run", log=log, cwd=root, env={"PREFECT_CLIENT_MAX_RETRIES": "0"}) as flow:
        until(lambda: "working on models/held" in log.read_text())
        kill(next(child for child in flow.children() if "uvicorn" in child.cmdline()))
        (root / "released").touch()
        assert flow.wait(300) == 1
    assert "cannot be used" in log.read_text().splitlines()[-1]
    assert started(root).count("train@held-0") == 1
    run("dvc", "repro", cwd=root)
    assert started(root) == []


@pytest.fixture
def s3(background, free_port, tmp_path, monkeypatch):
    import boto3

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    address = f"http://127.0.0.1:{(port := free_port())}"
    with background("moto_server", "-H", "127.0.0.1", "-p", port, log=tmp_path / "s3.log", answers=address):
        keys = {"aws_access_key_id": "lab", "aws_secret_access_key": "remote-secret"}
        client = boto3.client("s3", "us-east-1", endpoint_url=address, **keys)
        client.create_bucket(Bucket="lab")
        yield client


def unfinished(s3):
    return [found["Key"] for found in s3.list_objects_v2(Bucket="lab", Prefix="dvc/unfinished").get("Contents", [])]


@pytest.fixture
def cluster(s3, free_port, kill, tmp_path, monkeypatch):
    """Two nodes that train, each with its own folder. The head also claims to have a T4."""
    home = tmp_path / "home"
    home.mkdir()
    # With usage statistics off, a head still asks cloud metadata services who hosts it, unless this file exists, and
    # still reports that they are off, unless the address for that is none.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "off")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Loopback only, and no search for its own address.
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    from ray.cluster_utils import Cluster

    roles = {"head": {"num_gpus": 1, "labels": {"ray.io/accelerator-type": "T4"}}, "second": {}}
    common = {"node_ip_address": "127.0.0.1", "include_dashboard": False, "no_monitor": True}
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as sockets:
        monkeypatch.setenv("RAY_TMPDIR", sockets)
        cluster, nodes = Cluster(shutdown_at_exit=False), {}
        try:
            for name, role in roles.items():
                # Given no ports, a node waits for its agents to choose them, and gives up on a busy machine.
                ports = {f"{agent}_port": free_port() for agent in RAY_AGENTS}
                with monkeypatch.context() as own:
                    own.setenv("HOME", str(home))
                    own.setenv("DETLAB_CACHE", str(tmp_path / name))
                    node = cluster.add_node(resources={"training": 1}, **common, **role, **ports)
                nodes[name] = psutil.Process(node.all_processes["raylet"][0].process.pid)
            yield cluster.address, nodes
        finally:
            for raylet in nodes.values():
                kill(raylet)
            cluster.shutdown()


def test_a_study_finishes_on_ray_although_a_worker_is_killed_and_a_clone_only_pulls(
    tiny_lab, cluster, s3, team, team_prefect, background, run, until, kill, tmp_path
):
    address, nodes = cluster
    epochs = 6
    lab = tiny_lab(
        tmp_path / "lab",
        "data.demo={train: 8, val: 4, size: 64}",
        f"train.epochs={epochs}",
        "seeds=[0, 1]",
        "runs={small: {model: yolov8n}, further: {model: yolov8n, weights: small, train: {epochs: 1}}}",
        "targets={t4: {runtime: onnxruntime, device: Tesla T4}}",
    )
    with (lab.root / ".dvc/config").open("a") as config:
        config.write("    remote = team\n['remote \"team\"']\n    url = s3://lab/dvc\n")
        config.write(f"    endpointurl = {s3.meta.endpoint_url}\n")
    keys = "['remote \"team\"']\n    access_key_id = lab\n    secret_access_key = remote-secret\n"
    (lab.root / ".dvc/config.local").write_text(keys)

    log = tmp_path / "run.log"
    with background("detlab", "run", log=log, cwd=lab.root, env=team | {"RAY_ADDRESS": address}) as flow:

        def saved_by_the_second_node():
            assert flow.poll() is None, log.read_text()
            return next((tmp_path / "second").glob("worker/*/.detlab/resume/small-*/state.pt"), None)

        folder = until(saved_by_the_second_node, 900).parent
        # Held in mid-training, however fast this machine is, until its state has reached the remote.
        for process in nodes["second"].children(recursive=True):
            if "train" in process.cmdline():
                process.suspend()
        until(lambda: f"dvc/unfinished/{folder.name}.pt" in unfinished(s3))
        victim = "-".join(folder.name.split("-")[:2])
        family = psutil.Process().children(recursive=True)
        listening = {port.laddr.ip for port in psutil.net_connections() if port.pid in {one.pid for one in family}}
        kill(nodes["second"])
        assert flow.wait(1800) == 0, log.read_text()
    assert listening
    assert all(ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)

    logs = team_prefect.logs(team_prefect.runs()[-1])
    assert f"{victim}  resuming" in logs
    assert logs.count(f"Working in {tmp_path / 'head'}") == 6  # The four trainings, scoring, and the T4's target.
    assert [row["epoch"] for row in read_json(lab.models / victim / "history.json")] == [*range(1, epochs + 1)]
    assert read_json(lab.models / "further-0/model.json")["origin"]["inputs"]["start"]
    commit = run("git", "rev-parse", "HEAD", cwd=lab.root).stdout.strip()
    assert read_json(lab.models / victim / "model.json")["origin"]["commit"] == commit
    assert not unfinished(s3)

    run("git", "add", "--all", cwd=lab.root)
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Results", cwd=lab.root)
    kept = [path for folder in (lab.state, lab.reports) for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in kept if b"-secret" in path.read_bytes() and "code" not in path.parts]
    assert "-secret" not in logs + log.read_text() + run("git", "log", "--patch", cwd=lab.root).stdout

    run("git", "clone", lab.root, clone := tmp_path / "clone")
    shutil.copyfile(lab.root / ".dvc/config.local", clone / ".dvc/config.local")
    run("dvc", "pull", cwd=clone)
    # Not `publish`: the clone has an MLflow database of its own to fill.
    ran = re.findall(r"Running stage '(.*)'", run("dvc", "repro", "report", cwd=clone).stdout)
    assert ran == ["check", "fetch", "benchmark@t4"]  # These always run, and changed nothing:
    assert not run("git", "status", "--porcelain", cwd=clone).stdout
    assert (clone / "reports/index.html").read_bytes() == (lab.reports / "index.html").read_bytes()
