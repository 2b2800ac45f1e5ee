"""Decides whether a model has to be trained, for the stages, `plan`, the flow and the report alike."""

from functools import cache, cached_property
from pathlib import Path

from detlab.files import content_digest, remove
from detlab.models.model_card import TrainingInputs
from detlab.stages.label_index import LabelIndex, images_digest, uses_labels
from detlab.stages.model_store import ModelStore, key_of, origin_in
from detlab.stages.parents import parent_of
from detlab.stages.recipe import model_digest, recipe
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study

STORED = "stored"
"""Marks a resume folder whose training has ended."""
BEGUN_WITH = "part-versions.json"
"""In a resume folder: the version of each part when the training began."""


@cache
def _fingerprint(record: Path, _digest: str) -> str:
    from detlab.data.record import Dataset
    from detlab.data.training_set import fingerprint

    return fingerprint(Dataset.load(record))


class Trainings:
    """A study's trainings as they stand at one moment.

    Args:
        data: The fingerprint of the training set, where it is not the lab's present one.
        foresee: Count a teacher or a parent that only has to be copied from the model store as finished.
    """

    def __init__(self, lab: Lab, study: Study, data: str | None = None, foresee: bool = False) -> None:
        self.lab, self.study, self.store = lab, study, ModelStore(lab)
        self._data, self._foresee = data, foresee
        self._inputs: dict[str, TrainingInputs | None] = {}

    @property
    def data(self) -> str | None:
        if self._data is None and self.lab.record.is_file():
            self._data = _fingerprint(self.lab.record, content_digest(self.lab.record))
        return self._data

    def model(self, job: Job) -> Path | None:
        """The job's model; None until it has been trained as the study now asks."""
        return self.lab.model(job) if self.is_finished(job) else self.kept(job) if self._foresee else None

    def digest(self, job: Job) -> str | None:
        """What a student or a later run takes from this job."""
        return model_digest(folder) if (folder := self.model(job)) else None

    @cached_property
    def _labels(self) -> dict[str, tuple[str, str]]:
        index = LabelIndex.read(self.lab)
        return index.teachers if index.images == images_digest(self.lab, self.study.data) else {}

    def from_teacher(self, job: Job) -> dict[str, str | None]:
        """What a student takes from its teacher: the model, and perhaps labels. None for what is not made yet."""
        found = {"teacher": (digest := self.digest(self.study.jobs_of(str(job.teacher))[0]))}
        if uses_labels(self.study, job.run):
            found["unlabelled"] = self._labels[digest][1] if digest and digest in self._labels else None
        return found

    def fresh_inputs(self, job: Job) -> TrainingInputs | None:
        """What the job would be trained from now; None while its data, its teacher or its parent is missing."""
        needs = {} if job.run.is_checkpoint else {"data": self.data}
        if job.teacher:
            needs |= self.from_teacher(job)
        if parent := parent_of(self.lab, self.study, job):
            needs["start"] = self.digest(parent)
        return None if None in needs.values() else recipe(self.lab, self.study, job).model_copy(update=needs)

    def inputs(self, job: Job) -> TrainingInputs | None:
        """What the job's model has to have been trained from."""
        if job.label not in self._inputs:
            wanted = self.fresh_inputs(job)
            if wanted and not job.run.follow_data:
                wanted = self._on_earlier_data(job, wanted) or wanted
            self._inputs[job.label] = wanted
        return self._inputs[job.label]

    def _on_earlier_data(self, job: Job, wanted: TrainingInputs) -> TrainingInputs | None:
        for folder in filter(None, (self.lab.model(job), self.store.on_any_data(wanted.key))):
            had = origin.inputs if (origin := origin_in(folder)) else None
            if (
                had
                and bool(had.unlabelled) == bool(wanted.unlabelled)
                and had.model_copy(update=wanted.model_dump(include={"data", "unlabelled"})).key == wanted.key
            ):
                return had
        return None

    def key(self, job: Job) -> str | None:
        return wanted.key if (wanted := self.inputs(job)) else None

    def is_finished(self, job: Job) -> bool:
        origin = origin_in(self.lab.model(job))
        return origin is not None and key_of(origin) == self.key(job)

    def kept(self, job: Job) -> Path | None:
        """The job's model in the store, whatever it was called when it was trained."""
        return self.store.find(wanted) if (wanted := self.key(job)) else None


def key(lab: Lab, study: Study, job: Job) -> str:
    return Trainings(lab, study).key(job) or "waiting"


def is_finished(lab: Lab, study: Study, job: Job) -> bool:
    return Trainings(lab, study).is_finished(job)


def resume_folder(lab: Lab, study: Study, job: Job) -> Path:
    return lab.resume / f"{job.label}-{key(lab, study, job)}"


def forget_finished(lab: Lab, study: Study) -> None:
    """Delete the resume state of trainings that DVC has recorded. Until then a kill could still lose their outputs."""
    for job in filter(Trainings(lab, study).is_finished, study.jobs):
        if ((folder := resume_folder(lab, study, job)) / STORED).exists():
            remove(folder)
