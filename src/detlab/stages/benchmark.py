"""Builds, scores and times a target's exports where its hardware is, and leaves them as they are anywhere else."""

import sys
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from detlab.deploy.benchmark.records import Measurement
from detlab.deploy.benchmark.result import Proof
from detlab.errors import InputError
from detlab.files import is_intact, remove, sealing, write_json
from detlab.stages import export
from detlab.stages.export_results import result_of
from detlab.stages.target_exports import ENGINE, TargetExport, measured_settings, needed_hardware, target_exports
from detlab.study import devices, machine
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.study.targets import Target

_SETTINGS = "target.json"


def inputs(lab: Lab, study: Study, name: str) -> dict[str, Any]:
    return measured_settings(study.targets[name])


def find_device(target: Target) -> str | None:
    """This machine's device that the target may be measured on."""
    if target.hardware == "cpu":
        return "cpu"
    chosen = machine.DEVICE.get()
    cards = [device for device in devices.present() if device != "cpu"]
    if chosen and chosen.startswith("cuda:"):
        cards = [device for device in cards if device == chosen]
    if target.hardware == "cuda":
        return next(iter(cards), None)
    usable = {"tensorrt": cards, "openvino": ["cpu"]}.get(target.runtime, ["cpu", *cards])
    return next((device for device in usable if devices.same_hardware(devices.describe(device), target.hardware)), None)


def _images(lab: Lab, study: Study) -> Path:
    packed = lab.exports / export.VALIDATION / "images"
    return packed if packed.is_dir() else lab.images(study.data)


def obstacle(target: Target) -> str | None:
    """Why this machine cannot measure the target, if it cannot."""
    device = find_device(target)
    if device is None:
        here = ", ".join(map(devices.describe, devices.present()))
        return f"it needs {needed_hardware(target)}, and this machine has: {here}"
    if target.runtime == "tensorrt" and not find_spec("tensorrt"):
        return "TensorRT is not installed. Install detlab's `tensorrt` extra"
    on_gpu = target.runtime == "onnxruntime" and device != "cpu"
    if on_gpu and "onnxruntime-gpu" not in packages_distributions().get("onnxruntime", []):
        return "ONNX Runtime has no CUDA here. Install onnxruntime-gpu in place of onnxruntime"
    return None


def pending(lab: Lab, study: Study, name: str) -> bool:
    return not all(entry.done for entry in target_exports(lab, study, name)) and not obstacle(study.targets[name])


def run(lab: Lab, study: Study, name: str) -> None:
    target, folder, listed = study.targets[name], lab.benchmarks / name, target_exports(lab, study, name)
    write_json(folder / _SETTINGS, inputs(lab, study, name))
    intact = {entry.folder for entry in listed if is_intact(entry.folder)}
    for path in set(folder.iterdir()) - {folder / _SETTINGS, *intact}:
        remove(path)
    if all(entry.done for entry in listed):
        return
    cause, device = obstacle(target), find_device(target)
    if not cause and not _images(lab, study).is_dir():
        cause = "the validation images are not on this machine"
    if cause or device is None:
        print(f"{name} is not measured: {cause}.", file=sys.stderr)
        return
    hardware = devices.describe(device)
    for entry in listed:
        # A target's figures are compared with each other, so they all come from one kind of hardware.
        if not (entry.done and entry.measurement and entry.measurement.hardware == hardware):
            _measure(entry, device)
            row = result_of(entry)
            figures = f"AP {row.AP:.2f}, {row.p50_ms:.2f} ms, " if row.AP is not None and row.p50_ms else ""
            print(f"{entry.job.label} on {name}: {figures}{row.status}.", *row.problems, file=sys.stderr)


def _measure(entry: TargetExport, device: str) -> None:
    from detlab.data.record import Dataset
    from detlab.deploy.benchmark.latency import time_file
    from detlab.deploy.benchmark.verify import verify
    from detlab.deploy.export import packing
    from detlab.deploy.runtimes import open_runner
    from detlab.deploy.runtimes.base import Options

    lab, study, target, exported = entry.lab, entry.study, entry.target, entry.exported
    if exported is None or not is_intact(entry.export_folder):
        raise InputError(f"The export of {entry.job.label} is missing or out of date. Run `dvc repro`.")
    dataset, images = Dataset.load(lab.exports / export.VALIDATION / packing.RECORD), _images(lab, study)
    files = {name: [images / file for file in split.files] for name, split in dataset.splits.items()}
    threads = target.timing.threads or machine.threads()
    options = Options(device, threads, frame=exported.frame, half=target.precision == "fp16", trust=True)
    print(f"Measuring {entry.job.label} for {entry.name} on {devices.describe(device)}", file=sys.stderr)
    with sealing(entry.folder) as draft:
        file, proof = entry.file, Proof()
        with devices.using(device):
            if target.runtime == "tensorrt":
                from detlab.deploy.runtimes.tensorrt_engine import build_engine

                file = draft / ENGINE
                calibration = files.get(packing.calibration_split(target.calibration_images), [])
                try:
                    build_engine(entry.path_of(entry.form), file, target.precision, device, calibration)
                except RuntimeError as error:
                    proof.problems.append(f"TensorRT built no engine: {str(error).replace(f'{lab.root}/', '')}")
            if file.exists():
                proof = verify(open_runner(file, options), target.precision, dataset, images, study.evaluate)
        timed = time_file(file, options, files["val"], target.timing, study.evaluate) if proof.runs else None
        emulated = (target.runtime, target.precision, device) == ("onnxruntime", "fp16", "cpu")
        Measurement(
            key=entry.key,
            hardware=devices.describe(device),
            proof=proof,
            timed=timed,
            notes=["On most CPUs ONNX Runtime widens an FP16 file and computes in FP32."] if emulated else [],
        ).write(draft)
