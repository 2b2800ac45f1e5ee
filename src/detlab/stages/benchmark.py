"""Builds, scores and times a target's exports where its hardware is, and leaves them as they are anywhere else."""

import sys
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from detlab.deploy.forms import FILES, Form
from detlab.deploy.records import Exported, Measurement
from detlab.deploy.result import ExportResult, Proof
from detlab.errors import InputError
from detlab.files import remove, replacing, value_digest, write_json
from detlab.stages import export
from detlab.stages.inputs import code_digest
from detlab.study import devices, machine
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.study.targets import Target

CODE = (
    *export.CODE,
    *(f"deploy/{name}.py" for name in ("engine", "latency", "proof", "result", "sensors")),
    "deploy/runtimes/tensorrt.py",
)
ENGINE = "model.engine"
_SETTINGS = "target.json"


def inputs(lab: Lab, study: Study, name: str) -> dict[str, Any]:
    # The tolerance judges a measurement and has no part in making it.
    return study.targets[name].model_dump(mode="json", exclude={"tolerance"})


@dataclass(frozen=True)
class Entry:
    """One exported run on one target."""

    lab: Lab
    study: Study
    name: str
    job: Job

    @property
    def target(self) -> Target:
        return self.study.targets[self.name]

    @property
    def form(self) -> Form:
        return Form.of(self.target)

    @property
    def folder(self) -> Path:
        return self.lab.benchmarks / self.name / self.job.label

    def path_of(self, form: Form) -> Path:
        if form.kind == "stored":
            return self.lab.model(self.job)
        return export.folder_of(self.lab, self.job, form) / FILES[form.kind]

    @property
    def file(self) -> Path:
        """What is scored, timed and shipped."""
        return self.folder / ENGINE if self.target.runtime == "tensorrt" else self.path_of(self.form)

    @cached_property
    def exported(self) -> Exported | None:
        return export.exported(self.lab, self.study, self.job, self.form)

    def key(self, exported: Exported) -> str:
        settings = inputs(self.lab, self.study, self.name)
        return value_digest([code_digest(CODE), exported.key, exported.digests, settings])

    @property
    def measurement(self) -> Measurement | None:
        return Measurement.read(self.folder, self.key(self.exported)) if self.exported else None

    @property
    def done(self) -> bool:
        """A build that failed is tried again, since its cause may have been the machine's."""
        return self.measurement is not None and self.file.exists()


def entries(lab: Lab, study: Study, name: str) -> list[Entry]:
    return [Entry(lab, study, name, job) for job in study.exported_jobs]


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
        return f"it needs {_needed(target)}, and this machine has: {here}"
    if target.runtime == "tensorrt" and not find_spec("tensorrt"):
        return "TensorRT is not installed. Install detlab's `tensorrt` extra"
    on_gpu = target.runtime == "onnxruntime" and device != "cpu"
    if on_gpu and "onnxruntime-gpu" not in packages_distributions().get("onnxruntime", []):
        return "ONNX Runtime has no CUDA here. Install onnxruntime-gpu in place of onnxruntime"
    return None


def _needed(target: Target) -> str:
    return {"cpu": "a CPU", "cuda": "an NVIDIA GPU"}.get(target.hardware, f"the hardware '{target.hardware}'")


def pending(lab: Lab, study: Study, name: str) -> bool:
    return not all(entry.done for entry in entries(lab, study, name)) and not obstacle(study.targets[name])


def run(lab: Lab, study: Study, name: str) -> None:
    target, folder, listed = study.targets[name], lab.benchmarks / name, entries(lab, study, name)
    write_json(folder / _SETTINGS, inputs(lab, study, name))
    for path in set(folder.iterdir()) - {folder / _SETTINGS, *(entry.folder for entry in listed)}:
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
            row = _result(entry)
            figures = f"AP {row.AP:.2f}, {row.p50_ms:.2f} ms, " if row.AP is not None and row.p50_ms else ""
            print(f"{entry.job.label} on {name}: {figures}{row.status}.", *row.problems, file=sys.stderr)


def _measure(entry: Entry, device: str) -> None:
    from detlab.data.record import Dataset
    from detlab.deploy import packing
    from detlab.deploy.latency import time_file
    from detlab.deploy.proof import prove
    from detlab.deploy.runtimes import open_runner
    from detlab.deploy.runtimes.base import Options

    lab, study, target, exported = entry.lab, entry.study, entry.target, entry.exported
    if exported is None or exported.digests != export.digests(export.folder_of(lab, entry.job, entry.form)):
        raise InputError(f"The export of {entry.job.label} is missing or out of date. Run `dvc repro`.")
    dataset, images = Dataset.load(lab.exports / export.VALIDATION / packing.RECORD), _images(lab, study)
    files = {name: [images / file for file in split.files] for name, split in dataset.splits.items()}
    threads = target.timing.threads or machine.threads()
    options = Options(device, threads, frame=exported.frame, half=target.precision == "fp16", trust=True)
    print(f"Measuring {entry.job.label} for {entry.name} on {devices.describe(device)}", file=sys.stderr)
    with replacing(entry.folder) as draft:
        draft.mkdir()
        file, proof = entry.file, Proof()
        with devices.using(device):
            if target.runtime == "tensorrt":
                from detlab.deploy.engine import build_engine

                file = draft / ENGINE
                calibration = files.get(packing.calibration_split(target.calibration_images), [])
                try:
                    build_engine(entry.path_of(entry.form), file, target.precision, device, calibration)
                except RuntimeError as error:
                    proof.problems.append(f"TensorRT built no engine: {str(error).replace(f'{lab.root}/', '')}")
            if file.exists():
                proof = prove(open_runner(file, options), target.precision, dataset, images, study.evaluate)
        timed = time_file(file, options, files["val"], target.timing, study.evaluate) if proof.runs else None
        emulated = (target.runtime, target.precision, device) == ("onnxruntime", "fp16", "cpu")
        Measurement(
            key=entry.key(exported),
            hardware=devices.describe(device),
            proof=proof,
            timed=timed,
            notes=["On most CPUs ONNX Runtime widens an FP16 file and computes in FP32."] if emulated else [],
        ).write(draft)


def results(lab: Lab, study: Study) -> list[ExportResult]:
    """One row for each exported run and target, however little has been built or measured."""
    return [_result(Entry(lab, study, name, job)) for job in study.exported_jobs for name in study.targets]


def _result(entry: Entry) -> ExportResult:
    target, exported, measured = entry.target, entry.exported, entry.measurement
    row = ExportResult(
        run=entry.job.name,
        seed=entry.job.seed,
        target=entry.name,
        runtime=target.runtime,
        precision=target.precision,
        device=target.hardware,
        tolerance=target.allowed_loss,
    )
    if exported:
        row.input, row.reference_AP = exported.frame, exported.reference_AP
        row.problems, row.notes = [*exported.problems], [*exported.notes]
        if shipped := entry.form.onnx:
            row.onnx = entry.path_of(shipped).relative_to(entry.lab.root).as_posix()
        if target.runtime == "tensorrt" and exported.not_in_tensorrt:
            row.notes.append(f"TensorRT 10.0's parser does not read {', '.join(exported.not_in_tensorrt)}.")
        if entry.file.exists() and (measured or target.runtime != "tensorrt"):
            row.file = entry.file.relative_to(entry.lab.root).as_posix()
            folder = entry.file if entry.file.is_dir() else entry.file.parent
            row.size_mb = sum(part.stat().st_size for part in folder.glob("model.*")) / 1e6
    if measured:
        _fill(row, measured)
    elif target.travels:
        row.notes.append(f"To measure it, run `dvc pull && dvc repro` on a machine with {_needed(target)}.")
    if measured or row.problems:
        row.passed, row.status = (False, "failed") if row.problems else (True, "passed")
    return row


def _fill(row: ExportResult, measured: Measurement) -> None:
    proof = measured.proof
    row.device, row.built_precision, row.AP, row.AP50 = measured.hardware, proof.built_precision, proof.AP, proof.AP50
    row.problems += proof.problems
    row.notes += measured.notes
    if row.AP is not None and row.reference_AP is not None and row.tolerance is not None:
        row.AP_loss = row.reference_AP - row.AP
        if row.AP_loss > row.tolerance:
            row.problems.append(f"It loses {row.AP_loss:.2f} AP, more than the tolerance of {row.tolerance:g}.")
        elif row.reference_AP <= row.tolerance:
            row.notes.append("The model's own AP is within the tolerance of zero, so its AP says little of the export.")
    elif proof.runs:
        row.problems.append("The validation set holds no objects, so its accuracy cannot be checked.")
    if timed := measured.timed:
        single = timed.timings[0]
        row.p50_ms, row.p95_ms, row.p99_ms = single.network.p50_ms, single.network.p95_ms, single.network.p99_ms
        row.images_per_second, row.end_to_end_p50_ms = single.network.images_per_second, single.end_to_end.p50_ms
        row.timings, row.peak_memory_mb, row.conditions = timed.timings, timed.peak_memory_mb, timed.conditions
        if timed.conditions.throttling:
            row.notes.append(f"It was throttled while being timed, by: {', '.join(timed.conditions.throttling)}.")
