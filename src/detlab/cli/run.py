"""Run the DAG as a Prefect flow, with ready stages side by side. It shares its cache with `dvc repro`.

Example: detlab run --jobs 4
"""

import signal
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from detlab.study.lab import Lab


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="trainings at once on this machine (default: by its GPUs or cores)"
    )


def _is_up_to_date(lab: "Lab") -> bool:
    from detlab.project.plan import plan
    from detlab.report.results import RESULTS
    from detlab.stages import check, fetch

    if not (lab.reports / RESULTS).exists():
        return False
    study = check.checked_study(lab)
    return not fetch.absent_source(lab, study) and all(step.cached for step in plan(lab, study))


def run(args: Namespace) -> None:
    from detlab.errors import InputError
    from detlab.flows.servers import prefect_for_one_run, running
    from detlab.report.closing import closing_lines
    from detlab.report.results import RESULTS, Results
    from detlab.study import machine
    from detlab.study.lab import Lab
    from detlab.study.reading import read_study

    if args.jobs is not None and args.jobs < 1:
        raise InputError(f"--jobs {args.jobs}: give 1 or more.")
    lab = Lab.find()
    read_study(lab.params)
    if not (machine.PREFECT.get() or machine.RAY.get() or running(lab)) and _is_up_to_date(lab):
        print("Nothing has changed, so no Prefect server is started.", flush=True)
        # DVC restores any output that is missing, and prints the result.
        args.status = subprocess.run([sys.executable, "-m", "dvc", "repro"], cwd=lab.root).returncode
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with prefect_for_one_run(lab):
        from detlab.flows.study import NO_DATA, REFUSED, study_flow

        state = study_flow(str(lab.root), args.jobs, return_state=True)
    if state.name in (REFUSED, NO_DATA):
        raise InputError(state.message)
    if not state.is_completed():
        sys.exit(f"detlab: {state.message}")
    if (lab.reports / RESULTS).exists():
        print(f"The report is {lab.reports / 'index.html'}")
        print(*closing_lines(Results.read(lab.reports)), sep="\n")
