"""Cleans the training split, and reports on the others without changing them."""

from collections.abc import Iterator, Set
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from detlab.data.curation import boxes
from detlab.data.curation.data_card import EXAMPLES, Action, Finding
from detlab.data.curation.intake import Intake
from detlab.data.curation.near_duplicates import nearest_alike
from detlab.data.naming import comparable
from detlab.data.record import Dataset, Split
from detlab.errors import InputError

if TYPE_CHECKING:
    from detlab.data.browse.fiftyone_dataset import Catalogue


def curate(
    intake: Intake, catalogue: "Catalogue", excluded: Set[str], allow_leaks: bool
) -> tuple[Dataset, list[Finding]]:
    dataset, findings, dropped = intake.dataset, list[Finding](), list[str]()

    def record(kind: str, title: str, split: str | None, action: Action, cases: dict[str, str]) -> None:
        for finding in Finding.of_images(kind, title, split, action, cases):
            findings.append(finding)
            catalogue.tag(finding)
            dropped.extend([kind] if action == "dropped" else [])

    train = dataset.splits["train"]
    listed = {file: "is listed in excluded.txt." for file in train.files if comparable(file) in excluded}
    record("excluded", "Images that people excluded", "train", "dropped", listed)
    idle = dict.fromkeys(sorted(excluded - set(map(comparable, listed))), "is not a training image.")
    record("idle-exclusion", "Lines of excluded.txt that have no effect", None, "reported", idle)
    copies = catalogue.duplicates(catalogue.remaining("train", dropped))
    record("duplicate", "Exact duplicate images", "train", "dropped", _cases(copies, "has the same bytes as"))

    pairs = list(combinations(dataset.splits, 2))
    for ours, theirs in pairs:
        copies = catalogue.shared(catalogue.remaining(ours, dropped), theirs, "digest")
        action: Action = "dropped" if ours == "train" and not allow_leaks else "reported"
        record(f"copy-of-{theirs}", f"Exact copies of {theirs} images", ours, action, _cases(copies, "is a copy of"))

    remaining = set(catalogue.remaining("train", dropped).values("file"))
    kept = dataset.splits | {"train": train.select([i for i, file in enumerate(train.files) if file in remaining])}
    for ours, theirs in pairs:
        alike = _cases(_alike(kept[ours], kept[theirs], intake.signatures), "looks like")
        record(f"near-{theirs}", f"Near-duplicates of {theirs} images", ours, "reported", alike)
        flights = _cases(catalogue.shared(catalogue.remaining(ours, dropped), theirs, "flight"), "shares a flight with")
        record(f"flight-in-{theirs}", f"Images from a flight that is also in {theirs}", ours, "reported", flights)
    for name, split in kept.items():
        for finding in _box_findings(name, split, dataset.classes):
            findings.append(finding)
            catalogue.tag(finding)

    kept["train"] = boxes.fix(kept["train"])
    if kept["train"].ignored.all():
        causes = "".join(f" {f.title}: {f.count:,} dropped." for f in findings if f.action == "dropped")
        advice = " Remove the validation split to get a seeded one, or set data.allow_leaks to true to train on it."
        raise InputError(f"no object is left to train on.{causes}{advice if 'copy-of-val' in dropped else ''}")
    if kept["val"].ignored.all():
        raise InputError(
            "the validation images have no object to find. Label them, or change data.split or data.subset."
        )
    return replace(dataset, splits=kept), findings


def _cases(partners: dict[str, str], relation: str) -> dict[str, str]:
    return {file: f"{relation} {partner}." for file, partner in partners.items()}


def _alike(ours: Split, theirs: Split, signatures: dict[str, int]) -> dict[str, str]:
    """Exact copies are a finding of their own."""
    nearest = nearest_alike(*([signatures[file] for file in split.files] for split in (ours, theirs)))
    copied = set(theirs.digests)
    return {ours.files[i]: theirs.files[j] for i, j in nearest.items() if ours.digests[i] not in copied}


def _box_findings(name: str, split: Split, classes: list[str]) -> Iterator[Finding]:
    for fault, marked in boxes.find_faults(split).items():
        if len(rows := np.flatnonzero(marked)):
            yield Finding(
                kind=fault.kind,
                title=fault.title,
                split=name,
                action=fault.action if name == "train" else "reported",
                count=len(rows),
                unit="boxes",
                examples=[
                    f"{split.files[split.owners[row]]}: {boxes.describe(fault, split, row, classes)}"
                    for row in rows[:EXAMPLES]
                ],
                images=[split.files[image] for image in np.unique(split.owners[rows])],
            )
