"""Writes each student the hash of its own teacher, so that a changed teacher retrains its students and no others."""

from detlab.files import json_text, replacing
from detlab.stages.identity import Trainings
from detlab.study.lab import Lab
from detlab.study.schema import Study


def inputs(lab: Lab, study: Study) -> dict[str, str]:
    return {name: student.teacher for name, student in study.students.items()}


def render(trainings: Trainings) -> dict[str, str]:
    """The text of each file. The list keeps the folder from being empty, which DVC warns of."""
    study = trainings.study
    digests = {name: trainings.digest(study.jobs_of(name)[0]) for name in study.teachers}
    files = {f"{name}.json": json_text(digests[student.teacher]) for name, student in study.students.items()}
    return files | {"students.txt": "\n".join(["The students:", *study.students, ""])}


def run(lab: Lab, study: Study) -> None:
    with replacing(lab.teacher_hashes) as draft:
        draft.mkdir()
        for name, text in render(Trainings(lab, study)).items():
            (draft / name).write_text(text, encoding="utf-8")
