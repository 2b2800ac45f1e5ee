"""The study as a Prefect flow: one task for each of DVC's stages, started when those before it have ended."""

import queue
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefect import flow, get_client, get_run_logger
from prefect.futures import PrefectFuture
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed, State

from detlab.errors import InputError
from detlab.flows.graph import Graph, kind_of
from detlab.flows.local import LocalStages
from detlab.flows.servers import waiting_for
from detlab.flows.summary import post_summary
from detlab.flows.tasks import cached, stage_task
from detlab.project.repository import open_project
from detlab.stages import fetch
from detlab.study import machine
from detlab.study.lab import Lab
from detlab.study.reading import read_study
from detlab.study.schema import Study

if TYPE_CHECKING:
    from detlab.flows.ray.cluster import ClusterStages

REFUSED = "Refused"
"""The name of a failed state whose cause is bad input."""
NO_DATA = "NoData"
"""The name of the failed state of a run that could not look for new data."""
_POLL_SECONDS = 3.0
"""How often the server is asked whether the run was cancelled."""


@flow(name="detlab-study", log_prints=True)
def study_flow(root: str, jobs: int | None = None) -> State[Any] | None:
    """Trains, scores, exports, times and publishes whatever the data or the study has made stale."""
    lab = Lab(Path(root))
    try:
        with waiting_for(lab.state / "run.lock"), ExitStack() as stack:
            study = read_study(lab.params)
            graph = Graph(stack.enter_context(open_project(lab, study)), study)
            local, cluster = stack.enter_context(LocalStages(lab, study, jobs)), None
            if machine.RAY.get():
                from detlab.flows.ray.cluster import ClusterStages

                cluster = stack.enter_context(ClusterStages(lab, study, graph, local))
            scheduler = Scheduler(graph, local, cluster)
            if not scheduler.run():
                return Cancelled(message="Cancelled. Trainings will go on from their last epoch.")
            post_summary(lab, study, scheduler.ended)
    except InputError as error:
        return Failed(name=REFUSED, message=str(error))
    return scheduler.failure() or _missing_data(lab, study)


def _missing_data(lab: Lab, study: Study) -> State[Any] | None:
    """`dvc repro` goes on without the images. Nobody reads a scheduled run's log, so here that is a failure."""
    if absent := fetch.absent_source(lab, study):
        return Failed(name=NO_DATA, message=f"{absent} The results are those of the data as it was last read.")
    return None


class Scheduler:
    """Starts each stage once those before it have ended, here or on a cluster, and records how it ended."""

    def __init__(self, graph: Graph, local: LocalStages, cluster: "ClusterStages | None") -> None:
        self._graph, self._local, self._cluster = graph, local, cluster
        self._waiting = list(graph.upstream)
        self._running: dict[str, PrefectFuture[Any]] = {}
        self._finished: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._succeeded: set[str] = set()
        self._refused: dict[str, str] = {}
        self.ended: dict[str, State[Any] | None] = {}
        """None for a stage that was not started, since one that it needs had failed."""

    def run(self) -> bool:
        """False if a person cancelled it."""
        while self._waiting or self._running:
            while ready := next(filter(self._is_ready, self._waiting), None):
                self._waiting.remove(ready)
                self._start(ready)
            while self._running and not self._collect():
                if _is_cancelled():
                    return False
        if self._cluster:
            self._cluster.push(sorted(self._succeeded))
        return True

    def failure(self) -> State[Any] | None:
        failed = [stage for stage, state in self.ended.items() if state and stage not in self._succeeded]
        if not failed:
            return None
        lines = [f"{stage}: {self._refused.get(stage, 'failed; its log says why')}" for stage in failed]
        if skipped := [stage for stage, state in self.ended.items() if state is None]:
            lines.append(f"Not run as a result: {', '.join(skipped)}")
        return Failed(name=REFUSED if len(self._refused) == len(failed) else "Failed", message="\n".join(lines))

    def _is_ready(self, stage: str) -> bool:
        # A timing has the machine to itself.
        if self._running and "benchmark" in map(kind_of, (stage, *self._running)):
            return False
        return all(before in self.ended for before in self._graph.upstream[stage])

    def _start(self, stage: str) -> None:
        needs = self._graph.needs(stage)
        if not self._succeeded.issuperset(needs):
            get_run_logger().warning(f"{stage} is not run, since a stage that it needs has failed")
            self.ended[stage] = None
            return
        after = [state for before in needs if (state := self.ended[before])]
        if self._graph.is_stale(stage):
            remote = self._cluster and self._cluster.submit(stage, after, self._succeeded)
            self._running[stage] = remote or self._local.submit(stage, after)
            self._running[stage].add_done_callback(lambda _: self._finished.put(stage))
        else:
            self._end(stage, stage_task(stage, cached)(wait_for=after, return_state=True))

    def _collect(self) -> bool:
        """Wait a little for a stage to end, and say whether one did."""
        try:
            stage = self._finished.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return False
        (future := self._running.pop(stage)).wait()
        self._end(stage, self._cluster.collect(stage, future.state) if self._cluster else future.state)
        return True

    def _end(self, stage: str, state: State[Any]) -> None:
        self.ended[stage] = state
        if state.is_completed():
            self._succeeded.add(stage)
        elif isinstance(error := state.result(raise_on_failure=False), InputError):
            self._refused[stage] = str(error)


def _is_cancelled() -> bool:
    """Prefect acts on its Cancel button only for a deployment's runs."""
    import httpx

    try:
        with get_client(sync_client=True) as client:
            state = client.read_flow_run(flow_run.id).state
    except httpx.HTTPError:
        return False
    return state is not None and (state.is_cancelling() or state.is_cancelled())
