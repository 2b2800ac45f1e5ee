"""Which teachers label `data.unlabelled`, and which of the `label` stage's files holds each one's labels."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import BaseModel

from detlab.files import value_digest
from detlab.study.data import DataSettings
from detlab.study.lab import Lab
from detlab.study.schema import Run, Student, Study

if TYPE_CHECKING:
    from detlab.data.record import Split

INDEX = "index.json"


class LabelIndex(BaseModel):
    format: int = 1
    sources: str | None = None
    """The hash of the setting `data.unlabelled`."""
    images: str | None = None
    """The hash of the files that it named."""
    teachers: dict[str, tuple[str, str]] = {}
    """For the hash of a teacher's model: the file of its labels, and their fingerprint."""

    @classmethod
    def read(cls, lab: Lab) -> "LabelIndex":
        try:
            return cls.model_validate_json((lab.labels / INDEX).read_bytes())
        except (FileNotFoundError, ValueError):
            return cls()


def uses_labels(study: Study, run: Run) -> bool:
    return bool(study.data.unlabelled) and isinstance(run, Student) and run.distill.unlabelled


def labelling_teachers(study: Study) -> list[str]:
    return sorted({student.teacher for student in study.students.values() if uses_labels(study, student)})


def images_digest(lab: Lab, data: DataSettings) -> str | None:
    """Of the unlabelled files or, on a machine that lacks them, of those that were labelled."""
    from detlab.stages.unlabelled import Unlabelled

    if not (found := Unlabelled(lab, data)).absent:
        return value_digest(found.digests)
    index = LabelIndex.read(lab)
    return index.images if index.sources == value_digest(data.unlabelled) else None


def teacher_labels(lab: Lab, data: DataSettings, teacher: str) -> "Split":
    """The images that the teacher with this hash labelled, under their absolute paths on this machine."""
    from detlab.data.record import Dataset
    from detlab.stages.unlabelled import Unlabelled

    labels = Dataset.load(lab.labels / LabelIndex.read(lab).teachers[teacher][0]).splits["train"]
    images = Unlabelled(lab, data).images()
    return replace(labels, files=[str(images[name][0]) for name in labels.files])
