"""Writes the portable files that the targets need, each with the AP that it has to keep."""

import hashlib
import shutil
import sys
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from detlab.data.record import Dataset
from detlab.deploy.benchmark.records import EXPORT, Record, editing, move_into_place
from detlab.deploy.benchmark.result import ExportFacts
from detlab.deploy.export.forms import STORED, Form
from detlab.deploy.runtimes import file_in, form_of, get_runtime, writer_of
from detlab.files import content_digest, is_intact, read_keyed, remove, sealing, value_digest, write_json
from detlab.models.model_card import TRAINED_ON, WEIGHTS, ModelCard
from detlab.score.result import SCORER_VERSION, RunResult
from detlab.stages.evaluate import Scorer, model_digest
from detlab.stages.source_code import own_code_digest
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.study.workers import side_by_side

VERSION = 1
"""Raise it when the files that earlier releases exported must not be used any more."""
# No run's label can be this, since a label ends in its seed.
VALIDATION = "validation"
PACKED = "packed.json"


def forms(study: Study, job: Job) -> list[Form]:
    needed = [form_of(target.for_run(job.name)) for target in study.targets.values()]
    return sorted({*needed, *(form.onnx for form in needed if form.onnx)}, key=lambda form: form.name)


def packing(study: Study) -> dict[str, Any]:
    """What has to lie beside the exports, so that a target can be built and measured without the dataset."""
    targets = [target.for_run(name) for target in study.targets.values() for name in study.exports]
    calibrated = (target for target in targets if target.precision == "int8" and get_runtime(target.runtime).builds)
    return {
        "calibrations": sorted({target.calibration_images for target in calibrated}),
        "copy": any(target.travels for target in targets),
    }


def packing_key(lab: Lab, study: Study) -> str:
    return value_digest([VERSION, content_digest(lab.record), packing(study)])


def inputs(lab: Lab, study: Study) -> dict[str, Any]:
    names = {job.label: [form.name for form in forms(study, job)] for job in study.exported_jobs}
    return {"forms": names, "evaluate": study.evaluate.scoring()} | packing(study)


@lru_cache(4)
def _validation_digests(record: Path, _content: str) -> tuple[str, str]:
    dataset = Dataset.load(record)
    split, labels = dataset.splits["val"], hashlib.sha256()
    for column in (split.starts, split.boxes, split.labels, split.ignored, split.areas):
        labels.update(column.tobytes())
    return value_digest(split.digests), value_digest([dataset.format, dataset.classes, labels.hexdigest()])


def validation_digests(lab: Lab) -> tuple[str, str]:
    """The hash of the validation images, and that of their ground truth."""
    return _validation_digests(lab.record, content_digest(lab.record))


def scores_key(lab: Lab, study: Study) -> str:
    """An export's AP and its model's are compared only under the same key."""
    code = [SCORER_VERSION, own_code_digest(lab, "detlab.deploy.benchmark.verify")]
    settings = study.evaluate.model_dump(mode="json", include=set(study.evaluate.scoring()), exclude_defaults=True)
    return value_digest([code, validation_digests(lab), settings])


@dataclass(frozen=True)
class Export:
    """One run in one portable form."""

    lab: Lab
    study: Study
    job: Job
    form: Form

    @property
    def folder(self) -> Path:
        return self.lab.exports / self.job.label / self.form.name

    @property
    def file(self) -> Path:
        return self.lab.model(self.job) if self.form.kind == STORED else file_in(self.folder, writer_of(self.form))

    @cached_property
    def key(self) -> str:
        code = [VERSION, own_code_digest(self.lab, "detlab.deploy.export.exporter")]
        thresholds = self.study.evaluate.model_dump(mode="json", include={"confidence", "iou", "max_detections"})
        return value_digest([code, model_digest(self.lab.model(self.job)), self.form.name, thresholds])

    @property
    def record(self) -> Record | None:
        """None unless the file has been made as the study now asks."""
        if not (self.lab.model(self.job) / WEIGHTS).is_file() or not self.lab.record.is_file():
            return None
        record = Record.read(self.folder / EXPORT)
        return record if record and record.key == self.key else None

    def contents(self, folder: Path) -> str:
        """The hash of the files that were written into `folder`."""
        if self.form.kind == STORED:
            return model_digest(self.lab.model(self.job))
        return value_digest({file.name: content_digest(file) for file in folder.glob("model.*")})


def exports(lab: Lab, study: Study) -> list[Export]:
    return [Export(lab, study, job, form) for job in study.exported_jobs for form in forms(study, job)]


class _Work:
    def __init__(self, lab: Lab, study: Study) -> None:
        self.lab, self.study, self.images = lab, study, lab.images(study.data)

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.load(self.lab.record)

    def pack(self) -> None:
        folder, key = self.lab.exports / VALIDATION, packing_key(self.lab, self.study)
        if not (read_keyed(folder / PACKED, key) and is_intact(folder)):
            from detlab.deploy.export.packing import pack

            with sealing(folder) as draft:
                pack(self.dataset, self.images, folder=draft, **packing(self.study))
                write_json(draft / PACKED, {"key": key})

    def unfinished(self, job: Job) -> list[tuple[Export, Record | None]]:
        """Each with its record where the file itself is current, and only what lies beside it is not."""
        key, found = scores_key(self.lab, self.study), []
        for export in (Export(self.lab, self.study, job, form) for form in forms(self.study, job)):
            record = export.record if is_intact(export.folder) else None
            same_list = _trained_on(export.folder) == _trained_on(self.lab.model(job))
            if not (record and record.scores_under(key) and same_list):
                found.append((export, record))
        return found

    def finish(self, job: Job) -> None:
        from detlab.deploy.benchmark.measure import reference_ap
        from detlab.deploy.export.exporter import Exporter

        model, settings, key = self.lab.model(job), self.study.evaluate, scores_key(self.lab, self.study)
        side = ModelCard.read(model).image_size

        @cache
        def exporter() -> Exporter:
            training = [self.images / file for file in self.dataset.splits["train"].files]
            return Exporter(model, training, settings, trust=True)

        @cache
        def reference(frame: tuple[int, int]) -> float | None:
            if frame == (side, side) and (scores := Scorer(self.lab, self.study).scores(job)):
                return RunResult.read(scores).AP
            return reference_ap(model, frame, self.dataset, self.images, settings)

        for export, record in self.unfinished(job):
            with (editing if record else sealing)(export.folder) as draft:
                if record is None:
                    print(f"Exporting {job.label} as {export.form.name}", file=sys.stderr)
                    _, facts = exporter().write(export.form, draft)
                    record = Record(key=export.key, facts=facts, contents=export.contents(draft))
                if not record.scores_under(key):
                    record.scores_key, record.scores = key, ExportFacts(reference_AP=reference(record.facts.input))
                record.write(draft / EXPORT)
                remove(draft / TRAINED_ON)
                if _trained_on(model):
                    shutil.copyfile(model / TRAINED_ON, draft / TRAINED_ON)


def _trained_on(folder: Path) -> str | None:
    """The list of training images goes with an export, so that `detlab eval` can warn of scoring on them."""
    return content_digest(folder / TRAINED_ON) if (folder / TRAINED_ON).is_file() else None


def run(lab: Lab, study: Study) -> None:
    work, wanted = _Work(lab, study), {export.folder: export.key for export in exports(lab, study)}
    work.pack()
    move_into_place(EXPORT, wanted, lab.exports.glob("*/*"))
    list(side_by_side(work.finish, list(filter(work.unfinished, study.exported_jobs))))
    for folder in set(lab.exports.iterdir()) - {lab.exports / VALIDATION}:
        kept = {path for path in wanted if path.parent == folder}
        for path in set(folder.iterdir()) - kept if kept else [folder]:
            remove(path)
