"""Writes each student the hash of its own teacher, so that a changed teacher retrains its students and no others."""

from detlab.files import replacing, write_json
from detlab.stages.train import lesson
from detlab.study.lab import Lab
from detlab.study.schema import Study


def inputs(lab: Lab, study: Study) -> dict[str, str]:
    return {name: student.teacher for name, student in study.students.items()}


def run(lab: Lab, study: Study) -> None:
    with replacing(lab.lessons) as draft:
        draft.mkdir()
        for name, student in study.students.items():
            write_json(draft / f"{name}.json", lesson(lab, study, student.teacher))
