"""The Prefect task of one stage, and which of its failures are retried."""

import logging
import re
from collections.abc import Callable
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, State

from detlab.errors import InputError
from detlab.flows.processes import Child
from detlab.study.lab import Lab

RETRY_DELAYS: list[float] = [2, 30]
"""Seconds. A killed trainer can go on at once; a server that dropped a download needs longer."""
# DVC repeats these after every stage.
_ADVICE = re.compile(
    r"(Updating|Generating) lock file|To track the changes|\tgit add|To enable auto staging|\tdvc config|Use `dvc push`"
)


class StageFailed(RuntimeError):
    pass


class Stopped(RuntimeError):
    """The flow run is ending."""


def _drop_traceback(record: logging.LogRecord) -> bool:
    """Prefect would follow a stage's own message with a traceback of the code that only waited for it."""
    if record.exc_info and isinstance(record.exc_info[1], InputError | StageFailed | Stopped):
        record.exc_info = None
    return True


logging.getLogger("prefect.task_runs").addFilter(_drop_traceback)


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
        retry_condition_fn=_is_worth_retrying,
    )


def _is_worth_retrying(task: Any, task_run: Any, state: State[Any]) -> bool:
    return not isinstance(state.data, InputError | Stopped)


def cached() -> State[Any]:
    return Completed(name="Cached", message="DVC has nothing to do")


def follow_stage(child: Child, lab: Lab, stage: str) -> None:
    """Log the child's output, and raise InputError if the stage refused its input."""
    logger = get_run_logger()
    if status := child.follow(lambda line: _ADVICE.match(line) or logger.info(line)):
        if (refusal := lab.refusal(stage)).exists():
            raise InputError(refusal.read_text(encoding="utf-8"))
        raise StageFailed(f"{stage} ended with status {status}")
