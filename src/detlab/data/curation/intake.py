"""From the files of a study's sources to the sound images that it asks for, counting whatever is left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from detlab.data.curation import boxes, merging, splits
from detlab.data.curation.data_card import Counts, Finding
from detlab.data.curation.signatures import Signature, Signatures
from detlab.data.formats import Reading, read_dataset
from detlab.data.formats.folder import ReadOptions
from detlab.data.problems import Problem, refuse
from detlab.data.record import Dataset
from detlab.data.sources.listing import is_image
from detlab.errors import InputError
from detlab.study.data import DataSettings
from detlab.study.sources import Source, files_of


@dataclass(frozen=True)
class Intake:
    dataset: Dataset
    root: Path
    """Where the images' paths start."""
    signatures: dict[str, Signature]
    """Empty where the images were not decoded."""
    read_counts: dict[str, Counts]
    notes: list[str]
    findings: list[Finding]


def read_sources(
    sources: Sequence[Source], files: dict[str, str], data: DataSettings, root: Path, is_copy: bool
) -> Reading:
    """The study's sources as one dataset under `root`, with the study's names for the classes.

    `files` are the manifest's. `is_copy` says that `root` is the lab's copy of them.
    """
    datasets, problems, unused = {}, list[Problem](), list[str]()
    for source in sources:
        settings, prefix = source.settings, source.prefix
        reading = read_dataset(
            root / prefix if is_copy else source.location.root,
            settings.format or ("yolo" if source.names_a_yaml else None),
            list(files_of(source, files, data)),
            ReadOptions(settings.extra_columns, is_copy),
        )
        for problem in reading.problems:
            message = problem.message.replace("Set data.", f"Set {source.key}.")
            image = problem.image and prefix + problem.image
            problems.append(replace(problem, file=prefix + problem.file, message=message, image=image))
        unused += [prefix + image for image in reading.unused]
        datasets[prefix] = reading.dataset
    if not all(dataset.classes for dataset in datasets.values()):
        refuse(problems)
    for source in sources[1:]:
        own = merging.map_classes(datasets[source.prefix], source.settings.class_map, f"{source.key}.class_map")
        datasets[source.prefix] = own
        sizes = ", ".join(f"{len(split):,} to {name}" for name, split in own.splits.items())
        summary = f"is in the {own.format} format, and adds these images: {sizes}."
        problems.append(Problem(source.key, None, summary, broken=False))
    dataset = merging.map_classes(merging.merge(datasets), data.class_map, "data.class_map")
    return Reading(dataset, problems, {}, root, unused)


def take_in(
    reading: Reading, digests: dict[str, str], data: DataSettings, decode: Callable[[Dataset], Signatures]
) -> Intake:
    """Refuse or drop what is broken, make a validation split if there is none, and take the study's subset.

    `decode` is given only the images that are left.
    """
    assert reading.root is not None
    dataset, notes = reading.dataset, []
    read_counts = {name: boxes.count(split) for name, split in dataset.splits.items()}
    broken = [problem for problem in reading.problems if problem.broken]
    dataset = _without(dataset, broken, data)
    if "train" not in dataset.splits:
        raise InputError(
            f"the data has no training split, only: {', '.join(dataset.splits)}. Add one, or take that word out of "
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
    signatures, damaged = decode(dataset)
    dataset = _without(dataset, damaged, data)

    corrupt = {str(problem.image): str(problem) for problem in reversed(broken + damaged)}
    remarks = [problem for problem in reading.problems if not problem.broken]
    bare = {problem.file: problem.message for problem in remarks if is_image(problem.file)}
    notes += [str(problem) for problem in remarks if problem.file not in bare]
    unused = dict.fromkeys(reading.unused, "is in no split's labels.")
    deep = {file: "is scaled to 8 bits." for file, found in signatures.items() if found.is_deep}
    banded = {file: "is read without its last band." for file, found in signatures.items() if found.has_extra_band}
    findings = [
        *Finding.of_images("broken", "Broken images and labels", "train", "dropped", dict(sorted(corrupt.items()))),
        *Finding.of_images("unused", "Images in no split", None, "dropped", unused),
        *Finding.of_images("no-label-file", "Images with no label file", None, "reported", bare),
        *Finding.of_images("scaled-pixels", "Images with more than 8 bits", None, "reported", deep),
        *Finding.of_images("extra-band", "Images with a band that is not used", None, "reported", banded),
    ]
    return Intake(dataset, reading.root, signatures, read_counts, notes, findings)


def _without(dataset: Dataset, broken: Sequence[Problem], data: DataSettings) -> Dataset:
    """Only whole training images may go: a lost row would be taught as background, or change the ground truth."""
    lasting = [problem for problem in broken if problem.split != "train"]
    if not data.skip_broken:
        advice = "" if lasting else "Fix these, or set data.skip_broken to true to train without those images."
        refuse(broken, advice)
    refuse(lasting, "data.skip_broken covers single training images only.")
    if not broken or "train" not in dataset.splits:
        return dataset
    train, corrupt = dataset.splits["train"], {problem.image for problem in broken}
    if not (kept := [index for index, file in enumerate(train.files) if file not in corrupt]):
        refuse(broken, "No training image is left without them.")
    return replace(dataset, splits=dataset.splits | {"train": train.select(kept)})
