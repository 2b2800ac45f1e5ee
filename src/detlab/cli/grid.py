"""Writes a grid of runs, and the table that compares them, into params.yaml.

Example: detlab grid loss=ciou,shape-nwd train.lr=0.01,0.02 --base yolo11n --table losses
"""

import argparse
from typing import Any

JSON = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("axes", nargs="+", metavar="KEY=A,B", help="a setting of a run, and the values to try")
    parser.add_argument("--base", required=True, metavar="RUN", help="the run to vary, and the table's baseline")
    parser.add_argument("--table", required=True, metavar="NAME", help="the name of the new table")


def run(args: argparse.Namespace) -> Any:
    from detlab.study.grid import add_grid
    from detlab.study.lab import Lab

    params = Lab.find().params
    rows = add_grid(params, args.axes, args.base, args.table)
    print(f"Added the table '{args.table}' to {params.name}, with the baseline '{args.base}':")
    for name, new in rows.items():
        print(f"  {name}{'' if new else '  (already in the study)'}")
    print("See what will run with `detlab plan`, then run `dvc repro`.")
    return {
        "table": args.table,
        "baseline": args.base,
        "rows": [{"name": name, "new": new} for name, new in rows.items()],
    }
