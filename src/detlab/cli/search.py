"""Find the most accurate model within a latency, and add it and its nearest rivals to the study.

Example: detlab search --latency 15 --target cpu --hours 2
"""

import subprocess
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--latency", type=float, required=True, metavar="MS", help="by default of the p95 from image to boxes"
    )
    parser.add_argument("--target", metavar="NAME", help="one of the study's targets (default: the first)")
    parser.add_argument(
        "--hours", type=float, default=1.0, metavar="H", help="for the whole search; give more to go on (default: 1)"
    )
    parser.add_argument("--base", metavar="RUN", help="the run to start from (default: the first that is exported)")
    parser.add_argument("--jobs", type=int, metavar="N", help="trials at once (default: by the GPUs or cores)")


def run(args: Namespace) -> Any:
    from filelock import FileLock, Timeout

    from detlab.deploy.runtimes import obstacle
    from detlab.errors import InputError, nearest, require_positive
    from detlab.project.search.space import Space, base_run
    from detlab.stages.check import checked_study
    from detlab.study.lab import Lab
    from detlab.study.shares import machine_shares

    require_positive({"--latency": args.latency, "--hours": args.hours, "--jobs": args.jobs})
    lab = Lab.find()
    study = checked_study(lab)
    target = args.target or next(iter(study.targets), "")
    if target not in study.targets:
        raise InputError(f"--target: name one of `targets` in params.yaml. {nearest(target, study.targets)}")
    if cause := obstacle(study.targets[target]):
        raise InputError(f"--target {target} cannot be timed here: {cause}. Search on a machine that has it.")
    space = Space(study, base_run(study, args.base))
    space.check()
    space.precisions(study.targets[target])
    if subprocess.run([sys.executable, "-m", "dvc", "repro", "curate"], cwd=lab.root, stdout=sys.stderr).returncode:
        raise InputError("The data could not be curated. The cause is above.")

    from detlab.project.search.running import Search
    from detlab.project.search.writing import write_winner

    search = Search(lab, space, target, args.latency)
    try:
        with FileLock(search.state.folder / "lock", timeout=0):
            search.run(args.hours, machine_shares(args.jobs))
            record = write_winner(search, leaders := search.leaders())
    except Timeout:
        raise InputError("This search is already running. Let it finish, or stop it.") from None

    print(f"The best of {len(record.trials)} trials within {args.latency:g} ms ({record.latency_name}) on {target}:")
    for row in leaders:
        shape = f"{row.input[0]}×{row.input[1]} {row.precision}"
        print(f"  {row.name}: {row.model}, {shape}: {row.AP:.2f} AP, {row.latency_ms:.2f} ms.", *row.problems)
    print("The validation split chose them, so these APs are a little too high. The test split was not used.")
    if (limit := study.registry.max_latency_ms.get(target, args.latency)) != args.latency:
        print(f"registry.max_latency_ms.{target} stays at {limit:g}, and decides what is shipped.")
    print(f"params.yaml has them in the table '{record.table}'. `dvc repro` trains them in full, at every seed.")
    best = leaders[0]
    return {"trials": len(record.trials), "table": record.table, "best": best.model_dump(mode="json")}
