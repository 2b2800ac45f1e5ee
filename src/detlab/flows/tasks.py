"""The Prefect task of one stage, and which of its failures are worth another try."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, State

from detlab.errors import InputError
from detlab.flows.processes import Child
from detlab.study.lab import Lab

RETRY_DELAYS: list[float] = [2, 30]
"""Seconds. A killed trainer can go on at once; a server that dropped a download needs longer."""


class StageFailed(RuntimeError):
    pass


class Stopped(RuntimeError):
    """The flow run is ending."""


def stage_task(name: str, work: Callable[..., Any]) -> Task[Any, Any]:
    # DVC owns the cache, and a task's arguments may hold a remote's credentials: Prefect keeps neither.
    return Task(
        work,
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=_is_passing,
    )


def _is_passing(task: Any, task_run: Any, state: State[Any]) -> bool:
    return not isinstance(state.data, InputError | Stopped)


def cached() -> State[Any]:
    return Completed(name="Cached", message="DVC has nothing to do")


def refusal_file(lab: Lab, stage: str) -> Path:
    return lab.state / "refusals" / stage


def see_through(child: Child, lab: Lab, stage: str) -> None:
    """Log the child's output, and raise InputError if the stage refused its input."""
    if status := child.follow(get_run_logger().info):
        if (refusal := refusal_file(lab, stage)).exists():
            raise InputError(refusal.read_text(encoding="utf-8"))
        raise StageFailed(f"{stage} ended with status {status}")
