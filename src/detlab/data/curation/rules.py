"""Cleans the training split, and reports on the others without changing them."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import combinations

import numpy as np

from detlab.data.curation import boxes
from detlab.data.curation.data_card import EXAMPLES, Action, Finding
from detlab.data.curation.intake import Intake
from detlab.data.curation.near_duplicates import nearest_alike
from detlab.data.curation.resaved_copies import find_resaved
from detlab.data.naming import comparable, flight_of
from detlab.data.record import Dataset, Split
from detlab.errors import InputError
from detlab.study.data import DataSettings


def curate(intake: Intake, excluded: Set[str], data: DataSettings) -> tuple[Dataset, list[Finding]]:
    """The dataset to train on, and what was found. `excluded` has the lines of excluded.txt."""
    dataset, findings = intake.dataset, list[Finding]()
    kept = dict(dataset.splits)

    def record(kind: str, title: str, split: str | None, action: Action, cases: dict[str, str]) -> None:
        findings.extend(Finding.of_images(kind, title, split, action, cases))
        if cases and action == "dropped":
            kept["train"] = kept["train"].select([i for i, file in enumerate(kept["train"].files) if file not in cases])

    listed = {file: "is listed in excluded.txt." for file in kept["train"].files if comparable(file) in excluded}
    record("excluded", "Images that people excluded", "train", "dropped", listed)
    idle = dict.fromkeys(sorted(excluded - set(map(comparable, listed))), "is not a training image.")
    record("idle-exclusion", "Lines of excluded.txt that have no effect", None, "reported", idle)
    copies = _cases(_duplicates(kept["train"]), "has the same bytes as")
    record("duplicate", "Exact duplicate images", "train", "dropped", copies)

    pairs = list(combinations(dataset.splits, 2))
    for ours, theirs in pairs:
        copies = _cases(_shared(kept[ours], kept[ours].digests, kept[theirs], kept[theirs].digests), "is a copy of")
        action: Action = "dropped" if ours == "train" and not data.allow_leaks else "reported"
        record(f"copy-of-{theirs}", f"Exact copies of {theirs} images", ours, action, copies)
    for theirs in (theirs for ours, theirs in pairs if ours == "train" and intake.signatures):
        files = _not_copied(kept["train"], kept[theirs])
        copies = _cases(find_resaved(intake.root, files, kept[theirs].files, intake.signatures), "has the pixels of")
        action = "reported" if data.allow_leaks or data.keep_resaved_copies else "dropped"
        record(f"resaved-{theirs}", f"Copies of {theirs} images, saved again or resized", "train", action, copies)

    flights = {name: [flight_of(file, data.flight) for file in split.files] for name, split in kept.items()}
    for ours, theirs in pairs:
        alike = _cases(_alike(kept[ours], kept[theirs], intake), "looks like")
        record(f"near-{theirs}", f"Near duplicates of {theirs} images", ours, "reported", alike)
        shared = _cases(_shared(kept[ours], flights[ours], kept[theirs], flights[theirs]), "shares a flight with")
        record(f"flight-in-{theirs}", f"Images from a flight that is also in {theirs}", ours, "reported", shared)
    for name, split in kept.items():
        findings.extend(_box_findings(name, split, dataset.classes))

    kept["train"] = boxes.fix(kept["train"])
    if kept["train"].ignored.all():
        causes = "".join(f" {f.title}: {f.count:,} dropped." for f in findings if f.action == "dropped")
        advice = " Remove the validation split to get a seeded one, or set data.allow_leaks to true to train on it."
        is_leak = any(f.kind in ("copy-of-val", "resaved-val") and f.action == "dropped" for f in findings)
        raise InputError(f"no object is left to train on.{causes}{advice if is_leak else ''}")
    if kept["val"].ignored.all():
        raise InputError(
            "the validation images have no object to find. Label them, or change data.split or data.subset."
        )
    return replace(dataset, splits=kept), findings


def _cases(partners: dict[str, str], relation: str) -> dict[str, str]:
    return {file: f"{relation} {partner}." for file, partner in partners.items()}


def _duplicates(split: Split) -> dict[str, str]:
    """For each file with the same bytes as another, the one to keep: that with most objects, then the first."""
    objects = np.bincount(split.owners[~split.ignored], minlength=len(split))
    best: dict[str, str] = {}
    for image in np.argsort(-objects, kind="stable"):
        best.setdefault(split.digests[image], split.files[image])
    return {file: best[digest] for file, digest in zip(split.files, split.digests, strict=True) if best[digest] != file}


def _shared(ours: Split, own: Sequence[str | None], theirs: Split, other: Sequence[str | None]) -> dict[str, str]:
    """For each of our files whose value, in `own`, one of their files has too, the first such file."""
    first = dict(zip(reversed(other), reversed(theirs.files), strict=True))
    return {file: first[value] for file, value in zip(ours.files, own, strict=True) if value and value in first}


def _not_copied(ours: Split, theirs: Split) -> list[str]:
    """Exact copies are a finding of their own."""
    copied = set(theirs.digests)
    return [file for file, digest in zip(ours.files, ours.digests, strict=True) if digest not in copied]


def _alike(ours: Split, theirs: Split, intake: Intake) -> dict[str, str]:
    if not intake.signatures:
        return {}
    own = _not_copied(ours, theirs)
    nearest = nearest_alike(*([intake.signatures[file].hash for file in files] for files in (own, theirs.files)))
    return {own[i]: theirs.files[j] for i, j in nearest.items()}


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
