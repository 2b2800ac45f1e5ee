"""Start the Prefect server with the deployments, and the MLflow UI. Ctrl-C stops them all.

Example: detlab up --prefect-port 4200 --mlflow-port 5000
"""

import signal
from argparse import ArgumentParser, Namespace
from contextlib import suppress


def add_arguments(parser: ArgumentParser) -> None:
    for name, usual in (("prefect", 4200), ("mlflow", 5000)):
        parser.add_argument(f"--{name}-port", type=int, metavar="PORT", help=f"default: {usual} if free; 0 for any")


def run(args: Namespace) -> None:
    from detlab.flows.deployments import serve
    from detlab.study.lab import Lab

    # Also where a shell has started this in the background, with interrupts ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(Lab.find(), args.prefect_port, args.mlflow_port)
    print("Stopped.")
