"""Runs every benchmark, or those named, and writes reports/bench.json."""

import argparse
import tempfile
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import torch

from detlab.files import write_json
from detlab.study import devices, machine

names = [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]
parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("only", nargs="*", help=f"any of: {', '.join(names)}")
kind = torch.backends.cpu.get_cpu_capability() + " with BF16" * torch.cpu._is_avx512_bf16_supported()
print(cpu := f"{devices.cpu_name()}, {kind}, {machine.threads()} threads")
entries = []
for name in parser.parse_args().only or names:
    with tempfile.TemporaryDirectory(prefix="detlab-bench-") as scratch:
        for entry in import_module(f"benchmarks.bench_{name}").run(Path(scratch)):
            against = "" if entry.peer is None else f"  peer {entry.peer:.4g}  {entry.speedup:.2f}×"
            print(f"{entry.name:40} {entry.ours:.4g} {entry.unit}{against}", flush=True)
            entries.append(asdict(entry) | {"speedup": entry.speedup, "cpu": cpu})
            write_json(Path("reports/bench.json"), entries)
