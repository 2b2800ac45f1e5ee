"""Says why a training has to run, by setting its inputs beside those of the model that it has."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from detlab.models.model_card import TRAINED_ON, ModelCard, TrainingInputs
from detlab.stages.identity import STORED, Trainings
from detlab.stages.model_store import origin_in
from detlab.stages.parents import parent_of
from detlab.stages.recipe import recipe
from detlab.study.schema import Job

if TYPE_CHECKING:
    from detlab.data.record import Dataset

_MOST_NAMES = 4


def why_train(trainings: Trainings, job: Job, dataset: Callable[[], "Dataset | None"]) -> str:
    lab, model = trainings.lab, trainings.lab.model(job)
    origin = origin_in(model)
    reasons = list(_changes(trainings, job, origin.inputs, dataset)) if origin and origin.inputs else []
    resume = lab.resume / f"{job.label}-{trainings.key(job)}"
    if resume.exists() and not (resume / STORED).exists():
        reasons.append("goes on from its last epoch")
    return "; ".join(reasons) or "has no model yet"


def _changes(
    trainings: Trainings, job: Job, had: TrainingInputs, dataset: Callable[[], "Dataset | None"]
) -> Iterator[str]:
    lab, study = trainings.lab, trainings.study
    now = recipe(lab, study, job)
    names = ["seed"] if now.seed != had.seed else []
    names += _differing(had.settings, now.settings)
    names += [str(getattr(job.run, key) or key) for key in _differing(had.files, now.files)]
    if bool(had.code) != bool(now.code):
        yield "detlab's source has " + ("moved into the lab" if now.code else "left the lab")
    else:
        names += [f"detlab/{path}" for path in _differing(had.code, now.code)]
    if names := list(dict.fromkeys(names)):
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        yield f"{', '.join(names[:_MOST_NAMES])}{more} changed"
    if had.data and had.data != trainings.data:
        yield _data_change(lab.model(job), dataset())
    taught = trainings.from_teacher(job) if job.teacher else {}
    if taught.get("teacher") == had.teacher and taught.get("unlabelled", "none") != (had.unlabelled or "none"):
        yield "the unlabelled images that it learns from changed"
    teacher = study.jobs_of(job.teacher)[0] if job.teacher else None
    for other, digest, role in ((teacher, had.teacher, "teacher"), (parent_of(lab, study, job), had.start, "start")):
        if other and (found := trainings.digest(other)) != digest:
            yield f"its {role} '{other.name}' {'changed' if found else 'will be trained'}"


def _differing(before: dict[str, object] | dict[str, str], after: dict[str, object] | dict[str, str]) -> list[str]:
    return [key for key in {**before, **after} if before.get(key) != after.get(key)]


def _data_change(model: Path, dataset: "Dataset | None") -> str:
    from detlab.data.training_set import BY_TEACHER, listing, read_listing

    if dataset is None:
        return "the data has to be fetched again, and may have changed"
    if ModelCard.read(model).classes != dataset.classes:
        return "the classes changed"
    before, after = read_listing(model / TRAINED_ON) if (model / TRAINED_ON).is_file() else {}, listing(dataset)
    before = {image: labels for image, labels in before.items() if labels != BY_TEACHER}
    counts = {
        "new {}": len(after.keys() - before.keys()),
        "{} removed": len(before.keys() - after.keys()),
        "{} relabelled": sum(before.get(image, labels) != labels for image, labels in after.items()),
    }
    said = [f"{n:,} {words.format('image' if n == 1 else 'images')}" for words, n in counts.items() if n]
    return ", ".join(said) or "the training images' order or the classes' ids changed"
