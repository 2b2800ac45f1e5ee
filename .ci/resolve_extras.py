"""Fails unless every extra, and each CUDA's ONNX Runtime, can be installed beside the locked versions."""

import subprocess
import sys
import tomllib
from pathlib import Path

from detlab.project.install import BUILDS

ROOT = Path(__file__).parents[1]


def resolve(*arguments: str, requirement: str = "") -> set[str]:
    """The names of the packages that would be installed."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--constraint", "requirements.lock", *arguments]
    options = ["--python", sys.executable, "--no-header", "--no-annotate", "--quiet"]
    done = subprocess.run([*command, *options], cwd=ROOT, input=requirement, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{requirement or ' '.join(arguments)} cannot be resolved against requirements.lock.")
    return {line.partition("==")[0] for line in done.stdout.splitlines()}


for extra in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]:
    if "onnxruntime-gpu" in resolve("pyproject.toml", "--extra", extra):
        sys.exit(f"The extra {extra} would write onnxruntime-gpu over onnxruntime.")
    print(f"The extra {extra} resolves.")
for build in BUILDS.values():
    resolve("-", requirement=build.onnxruntime)
    print(f"{build.onnxruntime} resolves.")
