"""Write what a deployment needs for one export: its files, labels, layout, thresholds and a Triton model.

Example: detlab bundle distilled --target t4 --out bundle
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", help="one of the study's `exports`; by default the one to ship")
    parser.add_argument("--target", help="one of the study's `targets`; by default the one to ship")
    parser.add_argument("--out", type=Path, default=Path("bundle"), metavar="DIR", help="the folder to write")
    parser.add_argument("--allow-failed", action="store_true", help="bundle an export that failed its checks")


def run(args: Namespace) -> dict[str, object]:
    from detlab.deploy.bundle import write_bundle
    from detlab.errors import InputError, nearest
    from detlab.report.results import RESULTS, Results
    from detlab.stages.export_results import results
    from detlab.study.lab import Lab
    from detlab.study.reading import read_study
    from detlab.study.sources import sources_of

    lab = Lab.find()
    study = read_study(lab.params)
    runs = [job.name for job in study.exported_jobs]
    targets = [name for name, target in study.targets.items() if target.runtime != "torch"]
    ship = Results.read(lab.reports).ship if (lab.reports / RESULTS).is_file() and not args.run else None
    name = args.run or (runs[0] if len(runs) == 1 else ship.run if ship else "")
    target = args.target or (ship.target if ship and ship.target in targets else next(iter(targets), ""))
    if name not in runs:
        raise InputError(f"Name one of the runs under `exports` in params.yaml. {nearest(name, runs)}")
    if target not in targets:
        raise InputError(f"--target: name a target whose runtime is not `torch`. {nearest(target, targets)}")
    result = next(row for row in results(lab, study) if (row.run, row.target) == (name, target))
    if result.onnx is None:
        raise InputError(f"{name} has not been exported for {target} as the study now stands. Run `dvc repro`.")
    if result.problems and not args.allow_failed:
        raise InputError(f"{name} failed on {target}. {' '.join(result.problems)} To go on, add --allow-failed.")
    built = lab.root / (result.file or result.onnx)
    datasets = [source.location.root for source in sources_of(lab, study.data)]
    files = write_bundle(result, lab.root / result.onnx, built, study.evaluate, args.out, datasets)
    print(f"{name} for {target} ({result.status}) is in {args.out}: {', '.join(files)}")
    return {"run": name, "target": target, "status": result.status, "files": files}
