"""From a folder to the sound images that the study asks for, counting whatever is left out on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from detlab.data.curation import boxes, near_duplicates, splits
from detlab.data.curation.data_card import Counts, Finding
from detlab.data.formats import read_dataset
from detlab.data.problems import Problem, refuse
from detlab.data.record import Dataset
from detlab.data.sources.listing import is_image
from detlab.errors import InputError
from detlab.study.data import DataSettings


@dataclass(frozen=True)
class Intake:
    dataset: Dataset
    signatures: dict[str, int]
    read_counts: dict[str, Counts]
    notes: list[str]
    findings: list[Finding]


def take_in(root: Path, digests: dict[str, str], data: DataSettings, memory: Path) -> Intake:
    reading = read_dataset(root, data.format, list(digests))
    dataset, notes = reading.dataset, []
    read_counts = {name: boxes.count(split) for name, split in dataset.splits.items()}
    broken = [problem for problem in reading.problems if problem.broken]
    dataset = _without(dataset, broken, data)
    if "train" not in dataset.splits:
        raise InputError(
            f"{root} has no training split, only: {', '.join(dataset.splits)}. Add one, or take that word out of "
            "the names of its folders and label files to have it split."
        )
    if "val" not in dataset.splits:
        dataset = splits.with_validation(dataset, data)
        notes.append(
            f"The data has no validation split. {len(dataset.splits['val']):,} images were set aside at seed "
            f"{data.split.seed}, with each flight or video kept on one side."
        )
    whole, dataset = dataset, splits.subset(dataset, data.subset)
    for name, split in dataset.splits.items():
        before, after = boxes.count(whole.splits[name]), boxes.count(split)
        if before != after:
            notes.append(
                f"data.subset keeps {after.images:,} of {before.images:,} images and {after.boxes:,} of "
                f"{before.boxes:,} boxes in {name}."
            )
    hashed = {name: replace(s, digests=[digests[file] for file in s.files]) for name, s in dataset.splits.items()}
    dataset = replace(dataset, splits=hashed)
    signatures, damaged = near_duplicates.survey(root, dataset, memory)
    dataset = _without(dataset, damaged, data)

    spoiled = {str(problem.image): str(problem) for problem in reversed(broken + damaged)}
    remarks = [problem for problem in reading.problems if not problem.broken]
    bare = {problem.file: problem.message for problem in remarks if is_image(problem.file)}
    notes += [str(problem) for problem in remarks if problem.file not in bare]
    unused = dict.fromkeys(reading.unused, "is in no split's labels.")
    findings = [
        *Finding.of_images("broken", "Broken images and labels", "train", "dropped", dict(sorted(spoiled.items()))),
        *Finding.of_images("unused", "Images in no split", None, "dropped", unused),
        *Finding.of_images("no-label-file", "Images with no label file", None, "reported", bare),
    ]
    return Intake(dataset, signatures, read_counts, notes, findings)


def _without(dataset: Dataset, broken: Sequence[Problem], data: DataSettings) -> Dataset:
    """Only whole training images may go: a lost row would be taught as background, or change the truth."""
    lasting = [problem for problem in broken if problem.split != "train"]
    if not data.skip_broken:
        advice = "" if lasting else "Mend these, or set data.skip_broken to true to train without those images."
        refuse(broken, advice)
    refuse(lasting, "data.skip_broken covers single training images only.")
    if not broken or "train" not in dataset.splits:
        return dataset
    train, spoiled = dataset.splits["train"], {problem.image for problem in broken}
    if not (kept := [index for index, file in enumerate(train.files) if file not in spoiled]):
        refuse(broken, "No training image is left without them.")
    return replace(dataset, splits=dataset.splits | {"train": train.select(kept)})
