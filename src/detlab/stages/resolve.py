"""Writes each student the hash of its own teacher and labels, so that a change retrains its students and no others."""

from detlab.files import json_text, replacing
from detlab.stages.identity import Trainings
from detlab.stages.label_index import uses_labels
from detlab.study.lab import Lab
from detlab.study.schema import Study


def inputs(lab: Lab, study: Study) -> dict[str, tuple[str, bool]]:
    return {name: (student.teacher, uses_labels(study, student)) for name, student in study.students.items()}


def render(trainings: Trainings) -> dict[str, str]:
    """The text of each file. The list keeps the folder from being empty, which DVC warns of."""
    study = trainings.study
    files = {f"{name}.json": json_text(trainings.from_teacher(study.jobs_of(name)[0])) for name in study.students}
    return files | {"students.txt": "\n".join(["The students:", *study.students, ""])}


def run(lab: Lab, study: Study) -> None:
    with replacing(lab.teacher_hashes) as draft:
        draft.mkdir()
        for name, text in render(Trainings(lab, study)).items():
            (draft / name).write_text(text, encoding="utf-8")
