"""The first stage: refuses a faulty study before any work starts, and freezes every stage's inputs."""

from pathlib import Path

from detlab.errors import InputError
from detlab.files import remove, remove_drafts, replacing
from detlab.stages import inputs, start
from detlab.stages.model_store import ModelStore, origin_in
from detlab.stages.parents import parent_folders
from detlab.study import dag
from detlab.study.lab import Lab
from detlab.study.reading import read_study
from detlab.study.schema import Study


def checked_study(lab: Lab) -> Study:
    dag.refuse_outdated(lab)
    if has_earlier_models(lab):
        raise InputError(dag.OUTDATED)
    study = read_study(lab.params)
    # Trainings come last, since theirs is the one check that may need torch.
    for stage in (*inputs.SINGLE, "benchmark", "publish", "train"):
        if check := getattr(inputs.module_of(stage), "check", None):
            check(lab, study)
    return study


def run(lab: Lab) -> None:
    freeze(lab, checked_study(lab))


def freeze(lab: Lab, study: Study) -> None:
    """Write runs/inputs, and leave in runs/ only what the study asks for."""
    # DVC starts this stage only while no other is at work.
    for folder in (lab.curated.parent, lab.fetched, lab.inputs.parent, lab.teachers, lab.models, lab.reports):
        remove_drafts(folder)
    with replacing(lab.inputs) as draft:
        for name, text in inputs.render(lab, study).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")
    for model in _models(lab):
        ModelStore(lab).add(model)
    wanted = {lab.model(job) for job in study.jobs} | {lab.benchmarks / name for name in study.targets}
    for folder in (lab.teachers, lab.models, lab.benchmarks):
        folder.mkdir(parents=True, exist_ok=True)
        for path in set(folder.iterdir()) - wanted:
            move_aside(lab, path)
        if not any(path.parent == folder for path in wanted):
            (folder / ".none").mkdir()  # DVC warns of an empty folder at every stage. This leaves its hash the same.
    start.prepare(lab, study)
    # This `dvc repro` still follows the dependencies that dvc.yaml had when it began, and they must exist.
    for parent in dag.set_starts(lab, parent_folders(lab, study)).values():
        if (folder := lab.root / parent).parent in (lab.teachers, lab.models) and folder not in wanted:
            folder.mkdir(exist_ok=True)


def _models(lab: Lab) -> list[Path]:
    return [*lab.teachers.glob("[!.]*"), *lab.models.glob("[!.]*")]


def has_earlier_models(lab: Lab) -> bool:
    """For a lab whose dvc.lock is gone, and so cannot say which release made it."""
    origins = filter(None, map(origin_in, _models(lab))) if dag.version_in(lab.lock) is None else ()
    return any(origin.versions and origin.inputs is None for origin in origins)


def move_aside(lab: Lab, path: Path) -> None:
    """Later stages depend on whole folders, which must hold only what the study asks for."""
    if path.is_dir() and not any(path.iterdir()):
        path.rmdir()
        return
    aside = lab.state / "orphans" / path.relative_to(lab.root)
    aside.parent.mkdir(parents=True, exist_ok=True)
    remove(aside)
    path.rename(aside)
    print(f"{path.relative_to(lab.root)} is no longer in the study; moved to {aside.relative_to(lab.home)}")
