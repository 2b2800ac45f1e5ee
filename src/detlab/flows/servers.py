"""The lab's own Prefect server and MLflow UI, on loopback, with all their files in the lab's state folder."""

import os
import socket
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from pydantic import BaseModel

from detlab.errors import InputError
from detlab.files import write_text
from detlab.flows.processes import Child
from detlab.study import machine
from detlab.study.lab import Lab
from detlab.tracking.credentials import redact, split_login
from detlab.tracking.store import Store

if TYPE_CHECKING:
    from starlette.types import ASGIApp

HOST = "127.0.0.1"
PREFECT_PORT, MLFLOW_PORT = 4200, 5000
START_SECONDS = 300
# A proxy that the user has set is for the outside world.
_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Addresses(BaseModel):
    """Without credentials."""

    prefect_api: str
    mlflow: str | None

    @property
    def prefect(self) -> str:
        return self.prefect_api.rstrip("/").removesuffix("/api")


def up_lock(lab: Lab) -> FileLock:
    """Held while `detlab up` runs, so the addresses that a killed one left behind are never used."""
    return FileLock(lab.state / "up.lock")


def addresses_file(lab: Lab) -> Path:
    return lab.state / "servers.json"


def running(lab: Lab) -> Addresses | None:
    """Where this lab's `detlab up` serves, if it does."""
    with suppress(Timeout), up_lock(lab).acquire(timeout=0):
        return None
    with suppress(FileNotFoundError):
        return Addresses.model_validate_json(addresses_file(lab).read_bytes())
    return None


@contextmanager
def serving(lab: Lab, prefect_port: int | None, mlflow_port: int | None) -> Iterator[Addresses]:
    """Start Prefect and MLflow, each unless this machine is set to use a team's server."""
    with ExitStack() as stack:
        try:
            stack.enter_context(up_lock(lab).acquire(timeout=2))
        except Timeout:
            raise InputError("`detlab up` is already running in this lab. Stop it first, with Ctrl-C.") from None
        addresses_file(lab).unlink(missing_ok=True)
        stack.callback(addresses_file(lab).unlink, missing_ok=True)
        store, servers = Store.of(lab), []
        mlflow = redact(store.uri) if store.is_server else None
        if not (api := machine.PREFECT.get()):
            servers.append(stack.enter_context(_prefect(lab, _port(prefect_port, PREFECT_PORT, "--prefect-port"))))
            api = f"{servers[-1].address}/api"
        if store.artifacts:
            servers.append(stack.enter_context(_mlflow(lab, store, _port(mlflow_port, MLFLOW_PORT, "--mlflow-port"))))
            mlflow = servers[-1].address
        _use_prefect(lab, api, servers)
        addresses = Addresses(prefect_api=redact(api), mlflow=mlflow)
        write_text(addresses_file(lab), addresses.model_dump_json())
        yield addresses


@contextmanager
def prefect_for_one_run(lab: Lab) -> Iterator[None]:
    """A team's server, else that of `detlab up`, else one that lasts as long as the run, on the same database."""
    with ExitStack() as stack:
        servers = []
        if not (api := machine.PREFECT.get() or ((up := running(lab)) and up.prefect_api)):
            stack.enter_context(waiting_for(lab.state / "prefect.lock"))
            print("Starting a Prefect server for this run. `detlab up` keeps one running.", flush=True)
            servers.append(stack.enter_context(_prefect(lab, _port(0, 0, ""), ui=False)))
            api = f"{servers[0].address}/api"
        _use_prefect(lab, api, servers)
        stack.callback(_send_last_records)
        yield


def _send_last_records() -> None:
    """Prefect sends logs and task states in the background, and would find this run's server gone."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    if error := _prefect_error():
        print(f"detlab: {error} Finished work is kept; run the command again.", file=sys.stderr, flush=True)
        os._exit(1)  # An ordinary exit would wait while Prefect tried each record again, for many minutes.
    APILogWorker.drain_all()
    EventsWorker.drain_all()


@contextmanager
def waiting_for(lock_file: Path) -> Iterator[None]:
    """Hold the lock. If another run has it, say so and wait."""
    lock = FileLock(lock_file)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        print("Waiting for another run in this lab to finish", flush=True)
        held = lock.acquire()
    with held:
        yield


def _use_prefect(lab: Lab, api: str, starting: "list[_Server]") -> None:
    """Prefect reads its settings once, when it is imported, so this comes first."""
    address, login = split_login(api)
    os.environ.update({machine.PREFECT.name: address, **_prefect_settings(lab)})
    if login:
        os.environ["PREFECT_API_AUTH_STRING"] = ":".join(login)
    import_module("prefect.client.orchestration")  # It takes a second, which the servers need too.
    for server in starting:
        server.wait_until_ready()
    if error := _prefect_error():
        raise InputError(f"{error} Start it, or correct or unset {machine.PREFECT.name}.")


def _prefect_error() -> str | None:
    import httpx
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except httpx.HTTPError as error:
        return redact(f"Prefect at {machine.PREFECT.get()} cannot be used: {error}.")
    return None


def _prefect_settings(lab: Lab) -> dict[str, str]:
    home = lab.state / "prefect"
    home.mkdir(parents=True, exist_ok=True)
    return {
        "PREFECT_HOME": str(home),
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
        "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    }


class _Server:
    def __init__(self, child: Child, port: int, health: str, log: Path) -> None:
        self.child, self.address, self._health, self._log = child, f"http://{HOST}:{port}", health, log
        child.follow_into(log)

    def __enter__(self) -> "_Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.child.stop()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.child.running and time.monotonic() < deadline:
            with suppress(OSError), _LOCAL.open(self.address + self._health, timeout=5):
                return
            time.sleep(0.2)
        raise InputError(f"The server at {self.address} did not start. Its log says why: {self._log}")


def prefect_app() -> "ASGIApp":
    """What `prefect server start` serves, behind a guard: Prefect has no setting that refuses other web pages."""
    from prefect.server.api.server import create_app

    from detlab.loopback import SameOriginOnly

    return SameOriginOnly(create_app(final=True))


def _prefect(lab: Lab, port: int, ui: bool = True) -> _Server:
    settings = _prefect_settings(lab) | {
        machine.PREFECT.name: f"http://{HOST}:{port}/api",
        "PREFECT_SERVER_UI_ENABLED": str(ui),
        # Relative, so that the UI calls its own origin under either local name, and through a tunnel.
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default it copies the UI's files into its own package.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(lab.state / "prefect/ui"),
    }
    command = ["uvicorn", "--factory", f"{__name__}:{prefect_app.__name__}", "--host", HOST, "--port", str(port)]
    command += ["--log-level", "warning"]
    return _Server(Child(command, lab.state, settings), port, "/api/health", lab.state / "logs/prefect.log")


def _mlflow(lab: Lab, store: Store, port: int) -> _Server:
    with store.connect():
        command = ["mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
        command += ["--backend-store-uri", store.uri, "--default-artifact-root", str(store.artifacts)]
    # Its job workers, a process each, serve only its features for language models.
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return _Server(Child(command, lab.state, settings), port, "/health", lab.state / "logs/mlflow.log")


def _port(asked: int | None, usual: int, option: str) -> int:
    """The port that was asked for; else the usual one, or any other if that is taken."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, usual if asked is None else asked))
        except (OSError, OverflowError) as error:
            if asked is not None:
                raise InputError(f"{option} {asked}: {error}. Choose another port, or 0 for any.") from None
            probe.bind((HOST, 0))
        return probe.getsockname()[1]
