"""One exported run on one target: where its files lie, and whether they are current."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from detlab.deploy.benchmark.records import Exported, Measurement
from detlab.deploy.export.forms import FILES, Form
from detlab.files import SEAL, value_digest
from detlab.stages import export
from detlab.stages.source_code import code_digest
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.study.targets import Target

ENGINE = "model.engine"


def measured_settings(target: Target) -> dict[str, Any]:
    # The tolerance judges a measurement and has no part in making it.
    return target.model_dump(mode="json", exclude={"tolerance"})


def needed_hardware(target: Target) -> str:
    return {"cpu": "a CPU", "cuda": "an NVIDIA GPU"}.get(target.hardware, f"the hardware '{target.hardware}'")


@dataclass(frozen=True)
class TargetExport:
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

    @property
    def export_folder(self) -> Path:
        return export.folder_of(self.lab, self.job, self.form)

    @property
    def key(self) -> str:
        contents = (self.export_folder / SEAL).read_text()
        return value_digest([code_digest("detlab.stages.benchmark"), contents, measured_settings(self.target)])

    @property
    def measurement(self) -> Measurement | None:
        return Measurement.read(self.folder, self.key) if self.exported else None

    @property
    def done(self) -> bool:
        """A build that failed is tried again, since its cause may have been the machine's."""
        return self.measurement is not None and self.file.exists()


def target_exports(lab: Lab, study: Study, name: str) -> list[TargetExport]:
    return [TargetExport(lab, study, name, job) for job in study.exported_jobs]
