"""The first stage: refuses a faulty study before any work starts, and freezes every stage's inputs."""

from pathlib import Path

from detlab.files import remove, remove_drafts, replacing
from detlab.stages import inputs
from detlab.study.lab import Lab
from detlab.study.reading import read_study
from detlab.study.schema import Study


def checked_study(lab: Lab) -> Study:
    study = read_study(lab.params)
    # Trainings come last, since theirs is the one check that may need torch.
    for stage in (*inputs.SINGLE, "benchmark", "publish", "train"):
        if check := getattr(inputs.module_of(stage), "check", None):
            check(lab, study)
    return study


def run(lab: Lab) -> None:
    study = checked_study(lab)
    # DVC starts this stage only while no other is at work.
    for folder in (lab.curated.parent, lab.fetched, lab.inputs.parent, lab.teachers, lab.models, lab.reports):
        remove_drafts(folder)
    with replacing(lab.inputs) as draft:
        for name, text in inputs.render(lab, study).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")
    wanted = {lab.model(job) for job in study.jobs} | {lab.benchmarks / name for name in study.targets}
    for folder in (lab.teachers, lab.models, lab.benchmarks):
        folder.mkdir(parents=True, exist_ok=True)
        for path in set(folder.iterdir()) - wanted:
            _move_aside(lab, path)


def _move_aside(lab: Lab, path: Path) -> None:
    """Later stages depend on whole folders, which must hold only what the study asks for."""
    aside = lab.state / "orphans" / path.relative_to(lab.root)
    aside.parent.mkdir(parents=True, exist_ok=True)
    remove(aside)
    path.rename(aside)
    print(f"{path.relative_to(lab.root)} is no longer in the study; moved to {aside.relative_to(lab.home)}")
