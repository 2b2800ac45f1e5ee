"""Writes the portable files that the targets need, each with the AP that it has to keep."""

import sys
from dataclasses import asdict
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detlab.deploy.benchmark.records import Exported
from detlab.deploy.export.forms import Form
from detlab.files import is_intact, read_keyed, remove, sealing, value_digest, write_json
from detlab.models.model_card import CARD, WEIGHTS, ModelCard
from detlab.stages.evaluate import Scorer
from detlab.stages.inputs import content_digest
from detlab.stages.source_code import code_digest
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.study.workers import side_by_side

if TYPE_CHECKING:
    from detlab.data.record import Dataset

# No run's label can be this, since a label ends in its seed.
VALIDATION = "validation"
_PACKED = "packed.json"


def forms(study: Study) -> list[Form]:
    needed = [Form.of(target) for target in study.targets.values()]
    return sorted({*needed, *(form.onnx for form in needed if form.onnx)}, key=lambda form: form.name)


def _packing(study: Study) -> dict[str, Any]:
    targets = study.targets.values() if study.exports else []
    calibrated = (target for target in targets if (target.runtime, target.precision) == ("tensorrt", "int8"))
    return {
        "calibrations": sorted({target.calibration_images for target in calibrated}),
        "copy": any(target.travels for target in targets),
    }


def _scoring(study: Study) -> dict[str, Any]:
    return study.evaluate.model_dump(mode="json", exclude={"test"})


def inputs(lab: Lab, study: Study) -> dict[str, Any]:
    jobs = [job.label for job in study.exported_jobs]
    return {"jobs": jobs, "forms": [form.name for form in forms(study)], "evaluate": _scoring(study)} | _packing(study)


def folder_of(lab: Lab, job: Job, form: Form) -> Path:
    return lab.exports / job.label / form.name


def _data_key(lab: Lab) -> list[str]:
    return [code_digest(__name__), content_digest(lab.record)]


def _key(lab: Lab, study: Study, job: Job, form: Form) -> str:
    model = [content_digest(lab.model(job) / name) for name in (WEIGHTS, CARD)]
    return value_digest([_data_key(lab), model, asdict(form), _scoring(study)])


def exported(lab: Lab, study: Study, job: Job, form: Form) -> Exported | None:
    """The record of this export, if it has been made as the study now asks."""
    if not (lab.model(job) / WEIGHTS).is_file() or not lab.record.is_file():
        return None
    return Exported.read(folder_of(lab, job, form), _key(lab, study, job, form))


class _Work:
    def __init__(self, lab: Lab, study: Study) -> None:
        self.lab, self.study, self.images = lab, study, lab.images(study.data)

    @cached_property
    def dataset(self) -> "Dataset":
        from detlab.data.record import Dataset

        return Dataset.load(self.lab.record)

    def pack(self) -> None:
        folder, settings = self.lab.exports / VALIDATION, _packing(self.study)
        key = value_digest([_data_key(self.lab), settings])
        if not (read_keyed(folder / _PACKED, key) and is_intact(folder)):
            from detlab.deploy.export.packing import pack

            with sealing(folder) as draft:
                pack(self.dataset, self.images, folder=draft, **settings)
                write_json(draft / _PACKED, {"key": key})

    def missing(self, job: Job) -> list[Form]:
        lab, study = self.lab, self.study
        return [
            form
            for form in forms(study)
            if not (exported(lab, study, job, form) and is_intact(folder_of(lab, job, form)))
        ]

    def export(self, job: Job) -> None:
        from detlab.deploy.export.exporter import Exporter, Written
        from detlab.deploy.inference.evaluation import validate
        from detlab.deploy.runtimes import open_runner
        from detlab.deploy.runtimes.base import Options
        from detlab.score.result import RunResult
        from detlab.study.devices import torch_device

        model, settings = self.lab.model(job), self.study.evaluate
        side = ModelCard.read(model).image_size
        training = [self.images / file for file in self.dataset.splits["train"].files]
        exporter = Exporter(model, training, settings, trust=True)

        @cache
        def reference(frame: tuple[int, int]) -> float | None:
            if frame == (side, side) and (scores := Scorer(self.lab, self.study).scores(job)):
                return RunResult.read(scores).AP
            runner = open_runner(model, Options(torch_device(), many=True, frame=frame, trust=True))
            return validate(runner, self.dataset, self.images, settings)["AP"]

        for form in self.missing(job):
            print(f"Exporting {job.label} as {form.name}", file=sys.stderr)
            frame = form.frame or (side, side)
            with sealing(folder_of(self.lab, job, form)) as draft:
                written = Written(model) if form.kind == "stored" else exporter.write(form, draft)
                Exported(
                    key=_key(self.lab, self.study, job, form),
                    frame=frame,
                    reference_AP=reference(frame),
                    problems=written.problems,
                    notes=written.notes,
                    not_in_tensorrt=written.not_in_tensorrt,
                ).write(draft)


def run(lab: Lab, study: Study) -> None:
    work = _Work(lab, study)
    work.pack()
    list(side_by_side(work.export, list(filter(work.missing, study.exported_jobs))))
    wanted = {folder_of(lab, job, form) for job in study.exported_jobs for form in forms(study)}
    for folder in set(lab.exports.iterdir()) - {lab.exports / VALIDATION}:
        kept = {path for path in wanted if path.parent == folder}
        for path in set(folder.iterdir()) - kept if kept else [folder]:
            remove(path)
