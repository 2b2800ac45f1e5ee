"""Has each teacher label `data.unlabelled` for its students. Labels are kept under the hash of what made them."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detlab.errors import InputError
from detlab.files import content_digest, remove, value_digest, write_json
from detlab.models.model_card import ModelCard
from detlab.stages.identity import Trainings
from detlab.stages.label_index import INDEX, LabelIndex, images_digest, labelling_teachers
from detlab.stages.source_code import own_code_digest
from detlab.study.evaluate import EvaluateSettings
from detlab.study.lab import Lab
from detlab.study.schema import Study

if TYPE_CHECKING:
    from detlab.data.record import Dataset, Split

VERSION = 1
"""Raising it labels again, and so retrains every student that used the labels."""
CALIBRATION_IMAGES = 500
"""Thresholds are chosen on this many training images. Validation images decide no weights."""


def inputs(lab: Lab, study: Study) -> dict[str, Any]:
    if not (teachers := labelling_teachers(study)):
        return {}
    settings = study.data.model_dump(mode="json", include={"flight", "skip_broken"})
    settings |= {"version": VERSION, "slice": study.evaluate.slice}
    return settings | {"teachers": teachers, "images": images_digest(lab, study.data)}


def check(lab: Lab, study: Study) -> None:
    if not labelling_teachers(study):
        return
    from detlab.stages.unlabelled import Unlabelled

    if (absent := Unlabelled(lab, study.data).absent) and images_digest(lab, study.data) is None:
        found = "holds no images or videos" if absent.exists() else "does not exist"
        raise InputError(f"data.unlabelled: {absent} {found}. Correct the path, or `dvc pull` to go on without it.")


def run(lab: Lab, study: Study) -> None:
    trainings, index = Trainings(lab, study), LabelIndex()
    teachers = {name: study.jobs_of(name)[0] for name in labelling_teachers(study)}
    # A teacher that failed holds back only its own students.
    models = {name: digest for name, job in teachers.items() if (digest := trainings.digest(job))}
    if teachers:
        index = LabelIndex(images=images_digest(lab, study.data), sources=value_digest(study.data.unlabelled))
    if models:
        from detlab.data.record import Dataset
        from detlab.data.training_set import fingerprint
        from detlab.stages.unlabelled import Unlabelled

        dataset = Dataset.load(lab.record)
        images, files, left_out = Unlabelled(lab, study.data).usable(dataset)
        for reason, count in left_out.items():
            print(f"data.unlabelled: left out {count:,} images that {reason}.")
        if not len(images):
            raise InputError("data.unlabelled: no image is left to label. Name other images, or remove the setting.")
        shared = [VERSION, own_code_digest(lab, __name__), trainings.data, list(files), images.digests]
        for name, digest in models.items():
            model = lab.model(teachers[name])
            key = value_digest([shared, digest, ModelCard.read(model).image_size, study.evaluate.slice])
            if not (record := _intact(lab.labels, key[:32])):
                labels = _label(name, model, dataset, lab.images(study.data), images, files, study.evaluate.slice)
                replace(dataset, splits={"train": labels}).save(draft := lab.labels / "new.npz")
                record = draft.replace(lab.labels / f"{key[:32]}-{content_digest(draft)[:16]}.npz")
            index.teachers[digest] = record.name, fingerprint(Dataset.load(record))
    write_json(lab.labels / INDEX, index.model_dump())
    for path in set(lab.labels.iterdir()) - {lab.labels / file for file, _ in [(INDEX, ""), *index.teachers.values()]}:
        remove(path)


def _intact(folder: Path, key: str) -> Path | None:
    return next((file for file in folder.glob(f"{key}-*") if file.stem.endswith(content_digest(file)[:16])), None)


def _label(
    name: str, model: Path, dataset: "Dataset", root: Path, images: "Split", files: dict[str, Path], tile: int | None
) -> "Split":
    from detlab.data.classes import list_classes, match_classes
    from detlab.deploy.inference.evaluation import evaluate, open_stored
    from detlab.score.pseudo_labels import SAME_OBJECT, class_thresholds, pseudo_labels

    if lacking := match_classes(dataset.classes, ModelCard.read(model).classes).only_source:
        raise InputError(
            f"data.unlabelled: the teacher '{name}' lacks the classes {list_classes(lacking)}, so its labels would "
            "make them background. Train a teacher on this data, or set `distill.unlabelled: false` on its students."
        )
    runner, train = open_stored(model), dataset.splits["train"]
    settings = EvaluateSettings(confidence=0.01, iou=SAME_OBJECT, slice=tile)
    sample = train.select(range(0, len(train), -(-len(train) // CALIBRATION_IMAGES)))
    on_disk = replace(images, files=[str(files[file]) for file in images.files])
    known, unknown = (evaluate(runner, dataset, root, settings, split, predictions=True) for split in (sample, on_disk))
    assert known.predictions and unknown.predictions
    if (thresholds := class_thresholds(sample, known.predictions, len(dataset.classes))) is None:
        raise InputError(
            f"data.unlabelled: the teacher '{name}' finds nothing even in the training images. Train it for longer."
        )
    labels = pseudo_labels(images, unknown.predictions, thresholds)
    counts = f"{(~labels.ignored).sum():,} objects, and {labels.ignored.sum():,} doubtful boxes to ignore"
    print(f"{name} labelled {len(labels):,} images: {counts}.", file=sys.stderr)
    return labels
