"""A study of eight runs through `detlab run`, against a shell loop of `yolo train`, `yolo val` and `yolo export`.

The loop runs under `xargs -P`, with one run on each core. After a change, the peer is that one run alone.
"""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import SAMPLES, Entry
from detlab.files import read_json
from detlab.selftest.stock import lend_font, stock_recipe, yolo_copy
from detlab.study import devices, machine
from detlab.study.lab import Lab
from detlab.study.presets import compose, create_lab
from detlab.study.reading import assign, read_document, read_study, yaml
from detlab.study.schema import Run

EPOCHS, SIZE = 4, 256
"""About a minute a run in stock Ultralytics, on two cores."""
RUNS = {
    f"{model}-{place}": {"model": model, "train": {"lr": rate}}
    for place, rate in enumerate((0.001, 0.002, 0.003, 0.004))
    for model in ("yolo11n", "yolov8n")
}
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def timed(command: list[str], folder: Path, **variables: str) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def stock_commands(name: str, run: Run, data: Path, project: Path) -> Iterator[str]:
    recipe, weights = run.train, project / name / "weights/last.pt"
    shared = {"imgsz": recipe.image_size, "device": devices.torch_device()}
    scoring = shared | {"data": data, "batch": recipe.batch, "project": project, "exist_ok": True, "plots": False}
    training = scoring | stock_recipe(recipe) | {"model": f"{run.model}.yaml", "name": name, "val": False}
    training["cache"] = "ram"
    modes = {
        "train": training,
        "val": scoring | {"model": weights, "name": f"{name}-val", "max_det": 500},
        "export": shared | {"model": weights, "format": "onnx"},
    }
    for mode, arguments in modes.items():
        yield shlex.join(["yolo", mode, *(f"{key}={value}" for key, value in arguments.items())])


def stock_loop(runs: dict[str, Run], data: Path, scratch: Path) -> float:
    """With its RAM cache on, and its per-epoch validation, plots and trackers off, as a user in a hurry would."""
    (settings := scratch / "stock-settings").mkdir(exist_ok=True)
    trackers = ["yolo", "settings", "mlflow=False", "dvc=False", "raytune=False", "sync=False"]
    timed(trackers, scratch, YOLO_CONFIG_DIR=str(settings))
    lend_font(settings / "Ultralytics")
    scripts = (" && ".join(stock_commands(name, run, data, scratch / "stock")) for name, run in runs.items())
    (scratch / "runs").write_text("\0".join(scripts))
    at_once = min(len(runs), machine.threads())
    variables = {"YOLO_CONFIG_DIR": str(settings), machine.THREADS.name: str(machine.threads() // at_once)}
    return timed(["xargs", "-0", "-n1", f"-P{at_once}", "--arg-file=runs", "sh", "-c"], scratch, **variables)


@contextmanager
def up(lab: Lab) -> Iterator[None]:
    command = ["detlab", "up", "--prefect-port", "0", "--mlflow-port", "0"]
    with subprocess.Popen(command, cwd=lab.root, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not any("Ctrl-C" in line for line in process.stdout):
                raise RuntimeError("`detlab up` did not start")
            yield
        finally:
            process.terminate()
            process.communicate()


def orchestration(lab: Lab, variables: dict[str, str]) -> float:
    """The whole cost of a run, over its stages, where every stage is launched and does no work of its own."""
    pipeline = read_document(lab.root / "dvc.yaml")
    for stage in pipeline["stages"].values():
        stage["cmd"] = "true"
        for key in {"outs", "metrics"} & stage.keys():
            # Kept in place, so that DVC hashes and records the real results.
            stage[key] = [{next(iter(out)) if isinstance(out, dict) else out: {"persist": True}} for out in stage[key]]
    yaml().dump(pipeline, lab.root / "dvc.yaml")
    return timed(["detlab", "run", "--jobs", "1"], lab.root, **variables) / len(
        read_document(lab.root / "dvc.lock")["stages"]
    )


def run(scratch: Path) -> Iterator[Entry]:
    source = SAMPLES / "visdrone"
    data = yolo_copy(source, scratch / "yolo")
    settings = [
        *(f"train.epochs={EPOCHS}", f"train.image_size={SIZE}", "train.validate_every=0", "train.close_mosaic=1"),
        *("seeds=[0]", "teachers={}", "students={}", "tables={}", f"runs={RUNS}", f"exports={list(RUNS)}"),
        "targets={cpu: {runtime: onnxruntime, precision: fp32}}",
    ]
    lab = create_lab(scratch / "lab", compose("demo-papers", source, settings))
    # A cache of its own, so that the first run decodes every image and finds no compiled kernel.
    cold = {"DETLAB_CACHE": str(scratch / "cache"), "TORCHINDUCTOR_CACHE_DIR": str(scratch / "cache/compiled")}
    peer, first = stock_loop(read_study(lab.params).runs, data, scratch), next(iter(RUNS))
    with up(lab):
        yield Entry("study/first", timed(["detlab", "run"], lab.root, **cold), peer, "s")
        assert [row["status"] for row in read_json(lab.reports / "results.json")["exports"]] == ["passed"] * len(RUNS)
        study = read_document(lab.params)
        assign(study, [f"runs.{first}.train.lr=0.005"])
        yaml().dump(study, lab.params)
        changed = timed(["detlab", "run"], lab.root, **cold)
        by_hand = stock_loop({first: read_study(lab.params).runs[first]}, data, scratch)
        each_stage = orchestration(lab, cold)
    yield Entry("study/changed", changed, by_hand, "s")
    yield Entry("study/orchestration", each_stage, None, "s a stage")
