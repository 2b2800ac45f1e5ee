"""The `teacher`, `train` and `distill` stages. Each trains its model, unless the lab has it under another name."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detlab.errors import InputError
from detlab.files import read_json, remove, value_digest, write_text
from detlab.stages import start
from detlab.stages.dvc_process import is_forced
from detlab.stages.identity import STORED, Trainings
from detlab.stages.model_store import ModelStore, copy_model, origin_in
from detlab.stages.parents import parent_of, parents, upstream
from detlab.stages.recipe import recipe, user_files
from detlab.study import machine
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.study.statements import code_digest

if TYPE_CHECKING:
    from detlab.data.record import Dataset


def inputs(lab: Lab, study: Study, name: str) -> dict[str, Any]:
    job = study.jobs_of(name)[0]
    # A run's seeds are in its stages' commands.
    own = recipe(lab, study, job).model_dump(
        exclude_defaults=True, exclude=None if name in study.teachers else {"seed"}
    )
    return own if job.run.follow_data else own | {"follow_data": False}


def check(lab: Lab, study: Study) -> None:
    """Try each run that has yet to be trained, and remember that it passed, since that can need torch."""
    parents(lab, study)
    for name in study.all_runs:
        for file in user_files(lab, study, name):
            path = lab.root / file
            if not path.exists():
                raise InputError(f"Run '{name}' needs {file}, which is not in the lab. Correct the path.")
            if path.resolve().is_relative_to(lab.models.parent.resolve()):
                raise InputError(f"Run '{name}' reads {file}, which `dvc repro` may rewrite. Copy it out of runs/.")
    trained = {_without_data(folder) for folder in (*lab.teachers.glob("*"), *lab.models.glob("*"))}
    trained |= {_without_data(folder) for folder in ModelStore(lab).folder.glob("*")}
    for name, run in study.all_runs.items():
        jobs = study.jobs_of(name)
        teacher = jobs[0].teacher
        described = [inputs(lab, study, part) for part in (name, teacher) if part]
        passed = lab.state / "checked" / value_digest([described, code_digest("detlab.train.feasibility")])
        involved = jobs + (study.jobs_of(teacher) if teacher else [])
        if passed.exists() or all(recipe(lab, study, job).key in trained for job in involved):
            continue
        from detlab.train.feasibility import check_run

        if parent_of(lab, study, jobs[0]):
            run = run.model_copy(update={"weights": None})
        check_run(name, run, study.teachers[teacher] if teacher else None, lab.root, study)
        write_text(passed, "")


def check_against_data(trainings: Trainings, dataset: "Dataset | None" = None) -> None:
    """Refuse any run that cannot suit the data before the first one trains."""
    from detlab.data.record import Dataset
    from detlab.train.feasibility import check_data

    lab, study = trainings.lab, trainings.study
    for name, run in study.all_runs.items():
        passed = lab.state / "checked" / value_digest([inputs(lab, study, name), trainings.data, "data"])
        if passed.exists() or run.is_checkpoint:
            continue
        if not all(trainings.is_finished(job) or trainings.kept(job) for job in study.jobs_of(name)):
            check_data(name, run, dataset := dataset or Dataset.load(lab.record), lab.root)
            write_text(passed, "")


def _without_data(model: Path) -> str | None:
    origin = origin_in(model)
    had = origin.inputs if origin else None
    return had.model_copy(update=dict.fromkeys(("data", "unlabelled", "teacher", "start"))).key if had else None


def run(lab: Lab, study: Study, name: str, seed: str | None = None) -> None:
    (job,) = (job for job in study.jobs_of(name) if seed in (None, str(job.seed)))
    trainings, forced = Trainings(lab, study, foresee=True), is_forced()
    wanted = trainings.fresh_inputs(job) if forced else trainings.inputs(job)
    if wanted is None:
        waiting = next((other for other in upstream(lab, study, job) if not trainings.model(other)), None)
        undone = "data.unlabelled is not labelled" if trainings.data else "the data is not curated"
        cause = f"'{waiting.name}', which it learns from, has not finished" if waiting else undone
        raise InputError(f"{job.label}: {cause}. Run `dvc repro` again.")
    if job.teacher and trainings.from_teacher(job) != read_json(lab.teacher_hashes / f"{job.name}.json"):
        raise InputError(f"{job.label}: its teacher '{job.teacher}' has changed. Run `dvc repro` again.")
    folder = lab.resume / f"{job.label}-{wanted.key}"
    if "RANK" not in os.environ:
        # The first `dvc repro` after `weights` was set began before dvc.yaml had this stage.
        start.run(lab, study, job.folder)
        if not forced and (kept := trainings.kept(job)):
            copy_model(kept, lab.model(job), job.name, job.teacher)
            print(f"{job.label}  was already trained with these inputs, so that model is reused")
            return
        check_against_data(trainings)
        _prepare_resume(study, job, folder, forced)
        if arguments := machine.TORCHRUN.get():
            launcher = [sys.executable, "-m", "torch.distributed.run", *shlex.split(arguments)]
            if status := subprocess.run([*launcher, "-m", "detlab", *sys.argv[1:]]).returncode:
                raise SystemExit(status)
            return
    from detlab.stages.train_model import train_model

    train_model(trainings, job, wanted, folder)


def _prepare_resume(study: Study, job: Job, folder: Path, forced: bool) -> None:
    """Take over the state of a run that has been renamed. A forced training never goes on from a finished one."""
    ending, labels = folder.name.removeprefix(job.label), {other.label for other in study.jobs}
    for other in folder.parent.glob(f"*{ending}"):
        if not folder.exists() and other.name.removesuffix(ending) not in labels:
            other.rename(folder)
    if forced and (folder / STORED).exists():
        remove(folder)
