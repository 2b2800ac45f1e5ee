import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from detlab.study.presets import create_lab
from detlab.study.reading import assign, read_document, yaml

STUDY = """
name: tiny
data: {source: demo, demo: {train: 8, val: 4, size: 64}}
train: {epochs: 1, image_size: 64, batch: 4, validate_every: 0}
seeds: [0]
teachers:
  first: {model: yolo11n, seed: 7}
  second: {model: yolov8n, seed: 7}
runs:
  plain: {model: yolo11n}
students:
  of-first: {model: yolo11n, teacher: first}
  of-second: {model: yolo11n, teacher: second}
tables:
  taught: {baseline: plain, rows: [of-first]}
exports: [of-first]
targets:
  cpu: {runtime: onnxruntime, timing: {runs: 3, warmup: 1}}
"""
ALWAYS = {"check", "fetch", "benchmark@cpu", "publish"}


class Driver:
    """Works in a lab as a user would."""

    def __init__(self, root, run):
        self.root, self.run, self.env = root, run, {}

    def __call__(self, *command, status=0):
        return self.run(*command, cwd=self.root, env=self.env, status=status)

    def set(self, *assignments):
        document = read_document(self.root / "params.yaml")
        assign(document, assignments)
        yaml().dump(document, self.root / "params.yaml")

    def repro(self, *targets):
        """The stages whose commands ran, but for those that always do."""
        return set(re.findall(r"Running stage '(.+)'", self("dvc", "repro", *targets).stdout)) - ALWAYS

    def trained(self, *targets):
        """The labels of the models that `dvc repro` really trained."""
        return set(re.findall(r"^(\S+)  (?:starting|resuming)", self("dvc", "repro", *targets).stdout, re.MULTILINE))

    def reasons(self, cwd=None):
        """Why `detlab plan` says that each waiting training will run."""
        done = self.run("detlab", "plan", "--json", cwd=cwd or self.root, env=self.env)
        return {stage["name"]: stage["reason"] for stage in json.loads(done.stdout)["stages"] if stage["reason"]}

    def waiting(self):
        stages = json.loads(self("detlab", "plan", "--json").stdout)["stages"]
        return {stage["name"] for stage in stages if not stage["cached"]}

    def start(self, target, until):
        """A `dvc repro` that is still running, and has just printed `until`."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.Popen(["dvc", "repro", target], cwd=self.root, env=os.environ | self.env, **pipes)
        lines = []
        for line in process.stdout:
            lines.append(line)
            if until in line:
                return process
        raise AssertionError("".join(lines))

    @staticmethod
    def pause(process):
        """Holds a stage still, so that what the test does next surely happens in the middle of it."""
        stages = psutil.Process(process.pid).children(recursive=True)
        for stage in stages:
            stage.suspend()
        return stages

    def copy(self, folder):
        return Driver(Path(shutil.copytree(self.root, folder)), self.run)

    def weights(self, label):
        return (self.root / "runs/models" / label / "model.safetensors").read_bytes()


@pytest.fixture(scope="session")
def new_lab(tmp_path_factory, run):
    def new_lab(study=STUDY):
        return Driver(create_lab(tmp_path_factory.mktemp("lab") / "a lab é", study).root, run)

    return new_lab
