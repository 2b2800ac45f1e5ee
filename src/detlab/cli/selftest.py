"""Train, resume, export and time on this machine's device, with no lab. Exits with status 1 if a check fails.

Example: detlab selftest --json > selftest.json
"""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from typing import Any

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--full", action="store_true", help="also compile, and time an epoch beside stock Ultralytics")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: DETLAB_DEVICE, else a GPU if there is one)")
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="NAME", help="run only these checks, such as export or 'train/*/fp16'"
    )


def run(args: Namespace) -> dict[str, Any]:
    from detlab.selftest.suite import describe_machine, run_checks, select
    from detlab.study import devices

    device = devices.require(args.device, "--device") if args.device else devices.torch_device()
    checks, results = select(args.only), []
    print(f"Running {len(checks)} checks on {devices.describe(device)}", file=sys.stderr, flush=True)
    for result in run_checks(checks, device, args.full):
        results.append(result)
        print(f"{len(results):3}/{len(checks)} {result.status:7} {result.name}: {result.detail}", flush=True)
    counts = Counter(result.status for result in results)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    args.status = int(counts["failed"] > 0)
    return {"machine": describe_machine(device), "checks": [result._asdict() for result in results]}
