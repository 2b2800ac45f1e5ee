"""The `start` stage: writes a training the hash of the run that it starts from, so that it follows that run."""

from detlab.files import write_json
from detlab.stages.identity import Trainings
from detlab.stages.parents import parents
from detlab.study.lab import Lab
from detlab.study.schema import Study


def inputs(lab: Lab, study: Study, child: str = "") -> dict[str, str]:
    return {child: parent.folder for child, parent in parents(lab, study).items()}


def prepare(lab: Lab, study: Study) -> None:
    """Every training depends on such a file, though only those with a parent have this stage."""
    children = parents(lab, study)
    for job in study.jobs:
        path = lab.start(job.folder)
        if not path.is_file() or (job.folder not in children and path.read_bytes() != b"null\n"):
            write_json(path, None)


def run(lab: Lab, study: Study, child: str) -> None:
    parent = parents(lab, study).get(child)
    write_json(lab.start(child), Trainings(lab, study, foresee=True).digest(parent) if parent else None)
