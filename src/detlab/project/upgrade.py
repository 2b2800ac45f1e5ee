"""Brings a lab from an earlier release up to date, training nothing. If it is interrupted, it can be run again."""

import io
import shutil
import subprocess
import sys

from tqdm import tqdm

from detlab.data.record import Dataset
from detlab.data.training_set import write_fingerprint
from detlab.errors import InputError
from detlab.files import read_json, replacing, write_text
from detlab.project.old_defaults import study_as_meant, write_old_defaults
from detlab.project.release_0_1 import Changed, NotAtHand, ReleasedLab, old_distillation
from detlab.stages import check, curate, inputs, label, resolve
from detlab.stages.identity import Trainings
from detlab.stages.model_store import copy_model, origin_in
from detlab.study import dag
from detlab.study.lab import Lab
from detlab.study.presets import shipped_dag
from detlab.study.reading import read_document, read_study, yaml
from detlab.study.schema import Study
from detlab.tracking.credentials import redact


def upgrade(lab: Lab, skip_missing: bool = False) -> None:
    if not dag.is_outdated(lab) and not check.has_earlier_models(lab):
        print("This lab is up to date.")
        return
    study = study_as_meant(lab)
    released = ReleasedLab(lab, lab.root / _dvc(lab, "cache", "dir").strip())
    if not skip_missing:
        _refuse_missing(released, study)
    lab.state.mkdir(exist_ok=True)
    for recorded in tqdm(released.recorded(), "Reading models", unit="model", disable=None):
        try:
            released.keep_model(recorded)
        except (NotAtHand, Changed) as cause:
            if recorded in released.locked.values() and (lab.root / recorded.output).exists():
                said = "has changed since it was trained" if isinstance(cause, Changed) else "is missing"
                print(f"{recorded.output} was already out of date: {cause} {said}.")
    if made := _restore_frozen_study(released):
        for stage in (*inputs.SINGLE, "benchmark", "publish"):
            if own := getattr(inputs.module_of(stage), "upgrade", None):
                own(lab, made)
        for training in released.keep_resume_states(made):
            print(f"{training} will go on from its last epoch.")
    write_old_defaults(lab, study)
    _replace_dag(lab)
    study = read_study(lab.params)
    if lab.record.is_file():
        write_fingerprint(Dataset.load(lab.record), lab.curated)
    placed = _place_models(lab, study)
    check.freeze(lab, study)
    label.run(lab, study)
    resolve.run(lab, study)
    curated = ["curate"] if lab.record.is_file() and not _can_curate(lab, study) else []
    between = ["label", "resolve"] if lab.record.is_file() else ["resolve"]
    # `check` comes last, since its line in dvc.lock is what marks the lab as upgraded.
    _dvc(lab, "commit", "--force", *curated, *placed, *between, "check")
    print(f"Upgraded. {len(placed)} of the study's {len(study.jobs)} trainings have their model.")
    print("Next: `dvc repro` scores them again. Then commit params.yaml, dvc.yaml and dvc.lock, and `dvc push`.")


def _can_curate(lab: Lab, study: Study) -> bool:
    """If not, the lab goes on with the record that its models were trained from, until the data changes."""
    try:
        return study.data.source == "demo" or curate.preview(lab, study) is not None
    except InputError as error:
        print(f"The curated data stays as it is. Before it can be curated again, this has to be fixed:\n{error}")
        return False


def _dvc(lab: Lab, *arguments: str) -> str:
    done = subprocess.run([sys.executable, "-m", "dvc", *arguments], cwd=lab.root, capture_output=True, text=True)
    if done.returncode:
        raise InputError(redact(f"`dvc {arguments[0]}` failed: {done.stderr.strip()}"))
    return done.stdout


def _refuse_missing(released: ReleasedLab, study: Study) -> None:
    """The models of a clone that has not pulled them would be lost to it."""
    stages = {job.stage for job in study.jobs}
    for stage, recorded in released.locked.items():
        try:
            if stage in stages:
                released.folder(recorded.output, recorded.output_md5)
        except NotAtHand:
            raise InputError(
                f"{recorded.output} is in dvc.lock, but not on this machine, so nothing was changed. Run `dvc pull` "
                "first. If that model is gone for good, run `detlab upgrade --skip-missing`."
            ) from None


def _restore_frozen_study(released: ReleasedLab) -> Study | None:
    """DVC deletes runs/inputs before `check` can tell the user to upgrade."""
    lab = released.lab
    try:
        (output,) = released.lock["check"]["outs"]
        files = released.folder(output["path"], output["md5"])
    except (KeyError, NotAtHand):
        return None
    with replacing(lab.inputs) as draft:
        for name, file in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / name)
    if dag.version_in(lab.lock) != 1:
        return None
    frozen = read_json(lab.inputs / inputs.SNAPSHOT)
    for name, settings in old_distillation(frozen).items():
        frozen["students"][name].setdefault("distill", {}).update(settings)
    return Study.model_validate(frozen)


def _replace_dag(lab: Lab) -> None:
    """The user's own stages are carried over."""
    if dag.version_in(lab.dag) == dag.VERSION:
        return
    shutil.copyfile(lab.dag, backup := lab.state / "dvc.yaml.before-upgrade")
    old, new = read_document(lab.dag), yaml().load(text := shipped_dag())
    for key, value in old.items():
        if isinstance(new.get(key), list):
            new[key].extend(each for each in value if each not in new[key])
        elif key == "stages":
            new[key].update({name: stage for name, stage in value.items() if name not in new[key]})
        else:
            new[key] = value
    if new == yaml().load(text):
        write_text(lab.dag, text)
    else:
        writer = yaml()
        writer.indent(mapping=2, sequence=4, offset=2)
        writer.dump(new, merged := io.StringIO())
        write_text(lab.dag, merged.getvalue())
    print(f"dvc.yaml is this release's, with any stages of your own. The old one is {backup.relative_to(lab.home)}.")


def _place_models(lab: Lab, study: Study) -> list[str]:
    """Gives the stages that have their model. A model that is out of date moves aside."""
    placed = []
    for job in study.jobs:
        model, kept = lab.model(job), Trainings(lab, study).kept(job)
        origin = origin_in(model)
        if model.exists() and not (kept and origin and origin.key == getattr(origin_in(kept), "key", None)):
            check.move_aside(lab, model)
        if kept:
            copy_model(kept, model, job.name, job.teacher)
            placed.append(job.stage)
    return placed
