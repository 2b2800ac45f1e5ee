"""Runs the stages that need a worker's hardware on a Ray cluster."""

from importlib.util import find_spec
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from dvc.lock import make_lock
from prefect import get_run_logger
from prefect.futures import PrefectFuture
from prefect.states import State

from detlab.errors import InputError
from detlab.files import read_json, write_json
from detlab.flows.graph import Graph, kind_of
from detlab.flows.local import LocalStages
from detlab.flows.processes import Child
from detlab.flows.ray import placement
from detlab.flows.ray.exchange import record_file
from detlab.flows.ray.worker_copy import WorkerCopy
from detlab.flows.servers import HOST
from detlab.flows.tasks import follow_stage, stage_task
from detlab.stages.identity import Trainings
from detlab.study import machine
from detlab.study.lab import Lab
from detlab.study.schema import Study

_EXCHANGE = "detlab.flows.ray.exchange"


class ClusterStages:
    def __init__(self, lab: Lab, study: Study, graph: Graph, local: LocalStages) -> None:
        if not find_spec("prefect_ray"):
            raise InputError(f"{machine.RAY.name} is set, but Ray is not installed. Install detlab's `ray` extra.")
        if not graph.has_remote:
            raise InputError(
                f"{machine.RAY.name} is set, but the lab has no DVC remote to carry inputs and results. "
                "Add one with `dvc remote add --default NAME ADDRESS`."
            )
        from prefect_ray import RayTaskRunner

        self._lab, self._study, self._graph, self._local = lab, study, graph, local
        self._copy = WorkerCopy(lab, study)
        # RAY_ADDRESS=local starts a cluster here, and its dashboard would accept jobs.
        self._runner: Any = RayTaskRunner(machine.RAY.get(), {"include_dashboard": False})
        self._pushed: set[str] = set()
        self._on_workers: dict[str, Any] = {}

    def __enter__(self) -> "ClusterStages":
        try:
            self._runner.__enter__()
        except ConnectionError as error:
            raise InputError(f"{machine.RAY.name}: no Ray cluster answers. Start it, or unset this. {error}") from None
        elsewhere = not all(ip_address(node["NodeManagerAddress"]).is_loopback for node in _living())
        if elsewhere and urlsplit(machine.PREFECT.get() or "").hostname in (HOST, "localhost"):
            get_run_logger().warning(
                f"Workers on other machines cannot reach a Prefect server on loopback. Set {machine.PREFECT.name}."
            )
        return self

    def __exit__(self, *error: Any) -> None:
        import ray

        for future in self._on_workers.values():
            ray.cancel(future.wrapped_future, force=True)
        self._runner.__exit__(*error)

    def submit(self, stage: str, after: list[State[Any]], succeeded: set[str]) -> PrefectFuture[Any] | None:
        """None for a stage that stays here."""
        from prefect_ray.context import remote_options

        options = placement.request(stage, self._study, [placement.Node.of(node) for node in _living()])
        # A model that the lab has under another name is only copied.
        trainings = Trainings(self._lab, self._study)
        if options is None or any(job.stage == stage and trainings.kept(job) for job in self._study.jobs):
            return None
        # A target's files travel with their validation images, so its node does not need the whole dataset.
        skipped = {"fetch"} if kind_of(stage) == "benchmark" else set()
        upstream = [name for name in self._graph.ancestors(stage) if name in succeeded - skipped]
        self.push(upstream)
        variables = {machine.THREADS.name: str(max(1, options["num_cpus"]))}
        if tracking := machine.MLFLOW.get():
            variables[machine.MLFLOW.name] = tracking
        assignment = _Assignment(self._copy, self._dvc_lock(), stage, upstream, variables)
        # Ray would end a worker after each task with a GPU, to free memory that here only a child process held.
        with remote_options(**options, max_calls=0):
            self._on_workers[stage] = self._runner.submit(stage_task(stage, _work), {"assignment": assignment}, after)
        return self._on_workers[stage]

    def collect(self, stage: str, state: State[Any]) -> State[Any]:
        """Bring a stage's results into the lab, if a worker made them."""
        if self._on_workers.pop(stage, None) is None or not state.is_completed():
            return state
        write_json(record_file(self._lab, stage), state.result())
        self._pushed.add(stage)
        return self._exchange(f"receive {stage}", "receive", stage)(return_state=True)

    def push(self, stages: list[str]) -> None:
        if new := [stage for stage in stages if stage not in self._pushed]:
            self._exchange("push", "push", *new)()
            self._pushed.update(new)

    def _exchange(self, name: str, *arguments: str) -> Any:
        return stage_task(name, lambda: self._local.run(name, [_EXCHANGE, *arguments], {}))

    def _dvc_lock(self) -> bytes:
        """Under DVC's own lock, since it rewrites the file in place."""
        with make_lock(str(self._lab.root / ".dvc/tmp/lock"), wait=True):
            return (self._lab.root / "dvc.lock").read_bytes()


class _Assignment:
    def __init__(self, copy: WorkerCopy, dvc_lock: bytes, stage: str, upstream: list[str], variables: dict[str, str]):
        self.copy, self.dvc_lock, self.stage, self.upstream = copy, dvc_lock, stage, upstream
        self.variables = variables


def _work(assignment: _Assignment) -> Any:
    """On a worker. Gives the stage's entry for dvc.lock."""
    with assignment.copy.unpacked(assignment.dvc_lock) as lab:
        get_run_logger().info(f"Working in {lab.root}")
        child = Child([_EXCHANGE, "work", assignment.stage, *assignment.upstream], lab.root, assignment.variables)
        follow_stage(child, lab, assignment.stage)
        return read_json(record_file(lab, assignment.stage))


def _living() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]
