"""Open the lab's data in the FiftyOne app. Images tagged `exclude` there are saved to excluded.txt.

Example: detlab browse --run yolo11n
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from detlab.study.lab import Lab
    from detlab.study.schema import Study


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--run", action="append", default=[], help="show this run's predictions, worst images first; may be repeated"
    )
    parser.add_argument("--seed", type=int, help="the seed of those runs; by default their first")
    parser.add_argument("--confidence", type=float, default=0.25, help="the lowest confidence shown (default: 0.25)")
    parser.add_argument("--port", type=int, default=5151, help="the port on 127.0.0.1 (default: 5151)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run(args: Namespace) -> None:
    import signal

    import numpy as np

    from detlab.data.browse.database import check_port
    from detlab.data.record import Dataset, Detections
    from detlab.errors import InputError
    from detlab.stages import curate
    from detlab.stages.inputs import frozen_study
    from detlab.study import machine
    from detlab.study.lab import Lab

    lab = Lab.find()
    if not lab.record.is_file():
        raise InputError("The data has not been curated yet. Run `dvc repro curate`.")
    if not 0 <= args.confidence <= 1:
        raise InputError(f"--confidence is {args.confidence}. Give a value from 0 to 1.")
    study = frozen_study(lab)
    files = dict(_detections_file(lab, study, name, args.seed) for name in args.run)
    dataset, root = Dataset.load(lab.curated / curate.UNCURATED), lab.images(study.data)
    if not (image := root / dataset.splits["val"].files[0]).is_file():
        raise InputError(f"{image} is not on this machine. Fetch the data, or set {machine.DATA.name} to its folder.")
    check_port(args.port)
    # A plain `kill` should save the last tags too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with curate.open_database(lab):
        from detlab.data.browse.app import Exclusions, serve
        from detlab.data.browse.mistakes import show_predictions

        catalogue = curate.catalogue_of(lab, study, lab.curated)
        views = [
            show_predictions(catalogue, dataset, label, Detections(**np.load(file)), args.confidence)
            for label, file in files.items()
        ]
        exclusions = Exclusions(catalogue, lab.exclusions)
        serve(exclusions, views[0].name if views else None, lab.state / "fiftyone", args.port, not args.no_browser)


def _detections_file(lab: "Lab", study: "Study", name: str, seed: int | None) -> tuple[str, Path]:
    from detlab.errors import InputError, nearest
    from detlab.score.result import DETECTIONS
    from detlab.stages.evaluate import Scorer

    if name not in study.all_runs:
        raise InputError(f"--run: there is no run '{name}'. {nearest(name, study.all_runs)}")
    jobs = study.jobs_of(name)
    if (job := next((job for job in jobs if seed in (None, job.seed)), None)) is None:
        raise InputError(f"--seed: {name} has no seed {seed}. Choose from: {', '.join(str(j.seed) for j in jobs)}.")
    if not lab.model(job).is_dir() or (folder := Scorer(lab, study).scores(job)) is None:
        raise InputError(f"{job.label} has not been scored on this data. Run `dvc repro evaluate`.")
    return job.label, folder / DETECTIONS
