"""The deployments that `pipelines/deployments/` declares, and `detlab up`, which runs them when they are due."""

import logging
import platform
import tempfile
from datetime import timedelta
from importlib import import_module
from typing import Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import Field, model_validator

from detlab.errors import InputError, nearest
from detlab.files import value_digest
from detlab.flows.servers import serving
from detlab.study import machine
from detlab.study.base import Section
from detlab.study.lab import Lab
from detlab.study.presets import SHIPPED
from detlab.study.reading import read_document, read_study, validate

FOLDER = "pipelines/deployments"
_FLOWS = {"study": ("detlab.flows.study", "study_flow"), "retime": ("detlab.flows.champion", "retime_flow")}


class Deployment(Section):
    format: Literal[1] = 1
    flow: Literal["study", "retime"]
    cron: str | None = None
    every_seconds: float | None = Field(None, ge=1)
    timezone: str = "UTC"
    jobs: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.cron and self.every_seconds:
            raise ValueError("`cron` and `every_seconds` are both set. Keep one.")
        if self.jobs and self.flow != "study":
            raise ValueError("`jobs` applies only to the flow `study`. Remove it.")
        if self.timezone not in (zones := available_timezones()):
            raise ValueError(f"timezone: there is no '{self.timezone}'. {nearest(self.timezone, zones)}")
        return self

    @property
    def schedule(self) -> str:
        if self.cron:
            return f"{self.cron} ({self.timezone})"
        return f"every {self.every_seconds:g} s" if self.every_seconds else "on request"


def read_deployments(lab: Lab) -> dict[str, Deployment]:
    """Those that detlab ships, and the lab's own, which replace any of the same name."""
    files = {path.stem: path for root in (SHIPPED, lab.root) for path in sorted((root / FOLDER).glob("*.y*ml"))}
    return {name: validate(Deployment, read_document(path), f"{FOLDER}/{path.name}") for name, path in files.items()}


def _build(lab: Lab, name: str, deployment: Deployment, shared_server: bool) -> Any:
    """The deployment as Prefect's own object."""
    from prefect.deployments.runner import EntrypointType
    from prefect.schedules import Cron, Interval

    module, function = _FLOWS[deployment.flow]
    # On a team's server, two labs under one name would take each other's runs.
    suffix = f"-{lab.root.name}-{value_digest([platform.node(), str(lab.root)])[:6]}" if shared_server else ""
    try:
        schedules = [Cron(deployment.cron, timezone=deployment.timezone)] if deployment.cron else []
        schedules += [Interval(timedelta(seconds=deployment.every_seconds))] if deployment.every_seconds else []
        return getattr(import_module(module), function).to_deployment(
            f"{name}{suffix}",
            schedules=schedules,
            paused=False,
            parameters={"root": str(lab.root)} | ({"jobs": deployment.jobs} if deployment.jobs else {}),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except ValueError as error:
        raise InputError(f"{FOLDER}/{name}.yaml: {error}") from None


def serve(lab: Lab, prefect_port: int | None, mlflow_port: int | None) -> None:
    """Run the servers and the deployments until Ctrl-C."""
    read_study(lab.params)
    deployments, shared = read_deployments(lab), bool(machine.PREFECT.get())
    print("Starting the servers", flush=True)
    with serving(lab, prefect_port, mlflow_port) as addresses:
        import prefect

        built = [_build(lab, name, deployment, shared) for name, deployment in deployments.items()]
        print(f"Prefect  {addresses.prefect}")
        print(f"MLflow   {addresses.mlflow or f'not served, since {machine.MLFLOW.name} names a database'}")
        for name, deployment in deployments.items():
            print(f"Deployment {name}: {deployment.flow}, {deployment.schedule}")
        print("Press Ctrl-C to stop.", flush=True)
        # It would say every few seconds, for as long as a training lasts, that other runs are waiting.
        logging.getLogger("prefect.runner").setLevel(logging.WARNING)
        # Prefect works in a folder of one fixed name there, which the machine's first user would own.
        tempfile.tempdir = str(lab.state / "prefect")
        # One run at a time: the others wait in Prefect, as late runs, and hold no process.
        prefect.serve(*built, limit=1, print_starting_message=False)
