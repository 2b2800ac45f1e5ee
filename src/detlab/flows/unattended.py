"""`detlab up`: the servers, and the process that starts the deployments' runs when they are due."""

import logging
import tempfile

from detlab.flows.deployments import build, read_deployments
from detlab.flows.servers import serving
from detlab.study import machine
from detlab.study.lab import Lab
from detlab.study.reading import read_study


def serve(lab: Lab, prefect_port: int | None, mlflow_port: int | None) -> None:
    """Until it is interrupted."""
    read_study(lab.params)
    deployments, shared = read_deployments(lab), bool(machine.PREFECT.get())
    print("Starting the servers", flush=True)
    with serving(lab, prefect_port, mlflow_port) as addresses:
        import prefect

        built = [build(lab, name, deployment, shared) for name, deployment in deployments.items()]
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
