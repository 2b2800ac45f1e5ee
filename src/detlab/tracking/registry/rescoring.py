"""Puts two registered versions on the same images, when they were scored on different ones."""

from pathlib import Path

import numpy as np

from detlab.data.record import Dataset, Detections, Split
from detlab.errors import InputError
from detlab.files import value_digest
from detlab.models.model_card import ModelCard
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.tracking.registry.checks import Comparison
from detlab.tracking.registry.version_record import Accuracy, validation_digest
from detlab.tracking.registry.versions import TRAINED_ON, Version


def compare(lab: Lab, study: Study, challenger: Version, champion: Version) -> Comparison:
    """Raises InputError, with the cause, where they cannot be compared."""
    new, old = challenger.evidence(), champion.evidence()
    if new is None or old is None:
        raise InputError(f"version {(champion if new else challenger).number} was not registered by detlab")
    if new.validation == old.validation:
        return Comparison(challenger=new.accuracy, champion=old.accuracy)
    # Kept with the version, so that a reviewer needs neither the images nor the time.
    name = f"against-{value_digest([old.identity, new.validation])[:16]}.json"
    if kept := challenger.read(name):
        return Comparison.model_validate_json(kept)
    if not (lab.record.exists() and lab.images(study.data).exists()):
        raise InputError("they were scored on different data, and this machine lacks the images to score them again")
    dataset = Dataset.load(lab.record)
    comparison = _rescore(lab, study, dataset, challenger, champion)
    if validation_digest(dataset, study.evaluate) == new.validation:
        challenger.write(name, comparison.model_dump_json(indent=1))
    return comparison


def _rescore(lab: Lab, study: Study, dataset: Dataset, challenger: Version, champion: Version) -> Comparison:
    seen = {digest for version in (challenger, champion) for digest in (version.read(TRAINED_ON) or "").split()}
    val = dataset.splits["val"]
    unseen = val.select([index for index, digest in enumerate(val.digests) if digest not in seen])
    if not len(unseen):
        raise InputError("one of the two trained on each of the validation images")
    print(f"Scoring versions {challenger.number} and {champion.number} again on {len(unseen)} images")
    new, old = (_accuracy(lab, study, dataset, unseen, one.stored_model()) for one in (challenger, champion))
    note = (
        f"The validation data or its scoring has changed, so both were scored again on {len(unseen)} images, "
        f"leaving out {len(val) - len(unseen)} that either trained on."
    )
    return Comparison(challenger=new, champion=old, note=note)


def _accuracy(lab: Lab, study: Study, dataset: Dataset, split: Split, model: Path) -> Accuracy:
    from detlab.deploy.inference.evaluation import detect_split
    from detlab.score.protocols import default_protocol, score

    found = detect_split(model, split, lab.images(study.data), study.evaluate)
    found = relabel(found, ModelCard.read(model).classes, dataset.classes)
    protocol = study.evaluate.protocol or default_protocol(dataset.format)
    scores = score(split, found, dataset.classes, protocol, dataset.format)
    coco = scores if protocol == "coco" else score(split, found, dataset.classes, "coco", dataset.format)
    return Accuracy(
        AP=scores.summary["AP"], AP50=scores.summary["AP50"], APs=coco.summary["APs"], per_class=scores.per_class
    )


def relabel(found: Detections, own: list[str], classes: list[str]) -> Detections:
    """An older model's classes are matched to the dataset's by name, and those that it no longer has are dropped."""
    labels = np.array([classes.index(name) if name in classes else -1 for name in own])[found.labels]
    kept = labels >= 0
    return Detections(found.images[kept], found.boxes[kept], found.scores[kept], labels[kept])
