"""One exported run on one target: where its files lie, and whether its measurement is current."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from detlab.deploy.benchmark.records import MEASUREMENT, Record
from detlab.deploy.runtimes import file_in, form_of, get_runtime
from detlab.deploy.runtimes.base import Runtime
from detlab.files import value_digest
from detlab.stages.export import Export
from detlab.stages.source_code import own_code_digest
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.study.targets import Target

VERSION = 1
"""Raise it when earlier releases' timings must not be shown any more. Users then need their hardware again."""


@dataclass(frozen=True)
class TargetExport:
    lab: Lab
    study: Study
    name: str
    job: Job

    @property
    def target(self) -> Target:
        return self.study.targets[self.name].for_run(self.job.name)

    @property
    def runtime(self) -> Runtime:
        return get_runtime(self.target.runtime)

    @property
    def folder(self) -> Path:
        return self.lab.benchmarks / self.name / self.job.label

    @cached_property
    def export(self) -> Export:
        return Export(self.lab, self.study, self.job, form_of(self.target))

    @property
    def file(self) -> Path:
        """What is scored, timed and shipped."""
        return file_in(self.folder, self.runtime) if self.runtime.builds else self.export.file

    @property
    def key(self) -> str | None:
        """None until it is exported. It holds the file's hash, so a file that is written again keeps its timing."""
        if (exported := self.export.record) is None:
            return None
        code = [VERSION, own_code_digest(self.lab, "detlab.deploy.benchmark.latency")]
        # The tolerance judges a measurement and has no part in making it. A timing has a confidence of its own.
        target = self.target.model_dump(mode="json", exclude={"tolerance"}, exclude_defaults=True)
        only_for_scores = {"test", "protocol", "confidence"}
        detection = self.study.evaluate.model_dump(mode="json", exclude=only_for_scores, exclude_defaults=True)
        return value_digest([code, exported.contents, target, detection])

    @property
    def measurement(self) -> Record | None:
        record = Record.read(self.folder / MEASUREMENT)
        return record if record and record.key == self.key else None


def target_exports(lab: Lab, study: Study, name: str) -> list[TargetExport]:
    return [TargetExport(lab, study, name, job) for job in study.exported_jobs]
