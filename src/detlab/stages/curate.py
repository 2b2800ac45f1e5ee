"""Turns the fetched files into the dataset record and its card, and loads both into a team's FiftyOne."""

import platform
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detlab.data.curation.exclusions import read_exclusions
from detlab.data.sources.manifest import Manifest
from detlab.errors import InputError
from detlab.files import path_digest, replacing, value_digest
from detlab.stages import fetch
from detlab.study import machine
from detlab.study.data import DataSettings
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.study.sources import COPY, files_of, sources_of

if TYPE_CHECKING:
    from detlab.data.browse.fiftyone_dataset import Catalogue
    from detlab.data.curation.data_card import Finding
    from detlab.data.curation.intake import Intake
    from detlab.data.record import Dataset

VERSION = 2
"""Raised by hand when the same files and settings give another record."""
UNCURATED = "uncurated.npz"
"""The dataset with its faults, from which `detlab browse` rebuilds the database."""


def inputs(lab: Lab, study: Study) -> dict[str, Any]:
    """Settings at their default are left out, so that a new setting does not make this stage run again."""
    fetched = {"source": True, "download": True}
    left_out: dict[str, Any] = {**fetched, "demo": True, "keep_copy": True, "merge": {"__all__": fetched}}
    left_out["unlabelled"] = True
    settings = study.data.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
    return settings | {"version": VERSION, "excluded": sorted(read_exclusions(lab.exclusions))}


def run(lab: Lab, study: Study) -> None:
    from detlab.data.curation.boxes import count
    from detlab.data.curation.data_card import DataCard
    from detlab.data.curation.examples import draw_examples
    from detlab.data.training_set import write_fingerprint

    data, root = study.data, lab.images(study.data)
    if (manifest := Manifest.read(lab.fetched)) is None:
        raise InputError("The data has not been fetched. Run `dvc repro`.")
    _verify(lab, data, manifest)
    intake, dataset, findings = _curate(lab, data, manifest.files, root)
    with replacing(lab.curated) as draft:
        dataset.save(draft / lab.record.name)
        write_fingerprint(dataset, draft)
        intake.dataset.save(draft / UNCURATED)
        card = DataCard(
            format=dataset.format,
            read_counts=intake.read_counts,
            kept_counts={name: count(split) for name, split in dataset.splits.items()},
            notes=intake.notes,
            findings=findings,
            pictures=draw_examples(dataset, root, draft),
        )
        card.write(draft)
        _verify(lab, data, manifest)
        # `detlab browse` fills the lab's own database when it is needed. An experiment's copy is never browsed.
        if machine.MONGODB.get() and lab.root == lab.home:
            with open_database(lab):
                catalogue_of(lab, study, draft)
    for line in [*card.notes, *findings]:
        print(line)
    for name, kept in card.kept_counts.items():
        print(f"{name}: {kept}")


def preview(lab: Lab, study: Study) -> "Dataset | None":
    """The record that `fetch` and `curate` would make now, or None without the images. Only caches are written."""
    upcoming = fetch.upcoming(lab, study)
    return None if upcoming is None else _curate(lab, study.data, *upcoming)[1]


def _curate(lab: Lab, data: DataSettings, files: dict[str, str], root: Path) -> "tuple[Intake, Dataset, list[Finding]]":
    from detlab.data.curation.intake import read_sources, take_in
    from detlab.data.curation.rules import curate
    from detlab.data.curation.signatures import read_signatures

    reading = read_sources(sources_of(lab, data), files, data, root, is_copy=root == lab.fetched / COPY)
    intake = take_in(reading, files, data, lambda dataset: read_signatures(root, dataset, lab.state / "hashes"))
    dataset, findings = curate(intake, read_exclusions(lab.exclusions), data)
    return intake, dataset, intake.findings + findings


def open_database(lab: Lab) -> AbstractContextManager[None]:
    from detlab.data.browse.database import connected

    return connected(lab.state / "fiftyone")


def catalogue_of(lab: Lab, study: Study, curated: Path) -> "Catalogue":
    """The FiftyOne dataset of these curated files, built if the open database lacks it."""
    from detlab.data.browse.fiftyone_dataset import Catalogue
    from detlab.data.curation.data_card import DataCard
    from detlab.data.record import Dataset

    # A team's database holds the catalogues of many labs.
    name, root = f"{study.name[:60]}-{value_digest([platform.node(), str(lab.root)])[:8]}", lab.images(study.data)
    key = value_digest([path_digest(curated), str(root)])
    if (catalogue := Catalogue.reopen(name, key)) is None:
        print("Loading the curated files into FiftyOne.")
        findings = DataCard.read(curated).findings
        catalogue = Catalogue.build(name, Dataset.load(curated / UNCURATED), root, study.data.flight)
        for finding in findings:
            catalogue.tag(finding)
        catalogue.seal(findings, key)
    return catalogue


def _verify(lab: Lab, data: DataSettings, manifest: Manifest) -> None:
    """The record must be made of exactly the files that the manifest lists."""
    found = fetch.held(lab, data)
    if manifest.files and not found:
        raise InputError(
            f"curation has to run again, but {lab.images(data)} is not on this machine. Set {machine.DATA.name} to "
            f"where a folder is, or delete {lab.fetched / 'manifest.json'} to have a named dataset downloaded."
        )
    for source in sources_of(lab, data) if data.merge and not data.keep_copy else []:
        if not files_of(source, found, data):
            raise InputError(
                f"curation has to run again, but {source.key}.source is not on this machine. Set {source.variable} "
                "to where it is."
            )
    if changed := [file for file, digest in manifest.files.items() if found.get(file, "") != digest]:
        raise InputError(f"{changed[0]} changed after the data was fetched. Run `dvc repro` again.")
