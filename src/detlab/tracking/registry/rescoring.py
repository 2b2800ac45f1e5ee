"""Compares two registered versions on the same images and classes, and scores them again where that is needed."""

from typing import TYPE_CHECKING

from detlab.data.classes import list_classes
from detlab.data.record import Dataset
from detlab.errors import InputError
from detlab.files import value_digest
from detlab.models.model_card import TRAINED_ON
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.tracking.registry.checks import Comparison
from detlab.tracking.registry.version_record import Accuracy, validation_digest
from detlab.tracking.registry.versions import Version

if TYPE_CHECKING:
    from detlab.score.evaluation import Evaluation


def compare(lab: Lab, study: Study, challenger: Version, champion: Version) -> Comparison:
    """Raises InputError, with the cause, where they cannot be compared."""
    new, old = challenger.record(), champion.record()
    if new is None or old is None:
        raise InputError(f"version {(champion if new else challenger).number} was not registered by detlab")
    if new.validation == old.validation and set(new.class_names) == set(old.class_names):
        return Comparison(challenger=new.accuracy, champion=old.accuracy)
    # Kept with the version, so that a reviewer needs neither the images nor the time.
    name = f"comparison-{value_digest([old.identity, new.validation])[:16]}.json"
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
    from detlab.deploy.inference.evaluation import evaluate, open_stored

    seen = {digest for version in (challenger, champion) for digest in (version.read(TRAINED_ON) or "").split()}
    val = dataset.splits["val"]
    unseen = val.select([index for index, digest in enumerate(val.digests) if digest not in seen])
    if not len(unseen):
        raise InputError("one of the two trained on each of the validation images")
    print(f"Scoring versions {challenger.number} and {champion.number} again on {len(unseen)} images")
    new, old = (
        evaluate(open_stored(version.stored_model()), dataset, lab.images(study.data), study.evaluate, unseen)
        for version in (challenger, champion)
    )
    unshared = [name for name in dataset.classes if name in new.missing_classes or name in old.missing_classes]
    if not (shared := [name for name in dataset.classes if name not in unshared]):
        raise InputError("no class of the dataset has the same name in both")
    note = (
        f"The validation data, its classes or its scoring has changed, so both were scored again on {len(unseen)} "
        f"images, leaving out {len(val) - len(unseen)} that either trained on."
    )
    if unshared:
        note += f" They are compared on the classes that both have, without {list_classes(unshared)}."
    return Comparison(challenger=_accuracy(new.only(shared)), champion=_accuracy(old.only(shared)), note=note)


def _accuracy(evaluation: "Evaluation") -> Accuracy:
    scores = evaluation.scores()
    coco = scores if evaluation.protocol == "coco" else evaluation.scores("coco")
    return Accuracy(
        AP=scores.summary["AP"], AP50=scores.summary["AP50"], APs=coco.summary["APs"], per_class=scores.per_class
    )
