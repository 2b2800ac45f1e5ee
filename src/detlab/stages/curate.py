"""Turns the fetched files into the dataset record and its card, through FiftyOne."""

import platform
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from detlab.data.curation.exclusions import read_exclusions
from detlab.data.sources.manifest import Manifest
from detlab.errors import InputError
from detlab.files import path_digest, replacing, value_digest
from detlab.stages import fetch
from detlab.study import machine
from detlab.study.data import DataSettings
from detlab.study.lab import Lab
from detlab.study.schema import Study

UNCURATED = "uncurated.npz"
"""The dataset with its faults, from which `detlab browse` rebuilds the database."""


def inputs(lab: Lab, study: Study) -> dict[str, Any]:
    """Settings at their default are left out, so that a new setting does not make this stage run again."""
    fetched = {"source": True, "download": True}
    left_out = {**fetched, "demo": True, "keep_copy": True, "merge": {"__all__": fetched}}
    settings = study.data.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
    return settings | {"excluded": sorted(read_exclusions(lab.exclusions))}


def run(lab: Lab, study: Study) -> None:
    from detlab.data.curation.boxes import count
    from detlab.data.curation.data_card import DataCard
    from detlab.data.curation.examples import draw_examples
    from detlab.data.curation.intake import take_in
    from detlab.data.curation.rules import curate
    from detlab.data.training_set import write_fingerprint

    data, root = study.data, lab.images(study.data)
    if (manifest := Manifest.read(lab.fetched)) is None:
        raise InputError("The data has not been fetched. Run `dvc repro`.")
    _verify(lab, data, manifest)
    intake = take_in(root, manifest.files, data, lab.state / "hashes")
    with open_database(lab, afresh=True), replacing(lab.curated) as draft:
        from detlab.data.browse.fiftyone_dataset import Catalogue

        catalogue = Catalogue.build(catalogue_name(lab, study), intake.dataset, root, data.flight)
        for finding in intake.findings:
            catalogue.tag(finding)
        dataset, findings = curate(intake, catalogue, read_exclusions(lab.exclusions), data.allow_leaks)
        dataset.save(draft / lab.record.name)
        write_fingerprint(dataset, draft)
        intake.dataset.save(draft / UNCURATED)
        card = DataCard(
            format=dataset.format,
            read_counts=intake.read_counts,
            kept_counts={name: count(split) for name, split in dataset.splits.items()},
            notes=intake.notes,
            findings=intake.findings + findings,
            pictures=draw_examples(dataset, root, draft),
        )
        card.write(draft)
        _verify(lab, data, manifest)
        if lab.root == lab.home:
            catalogue.seal(card.findings, catalogue_key(draft, root))
        else:
            catalogue.samples.delete()  # An experiment's temporary copy is never browsed.
    for line in card.notes + [f"{f.title} ({f.split or 'all'}): {f.count:,} {f.action}" for f in card.findings]:
        print(line)
    for name, kept in card.kept_counts.items():
        print(f"{name}: {kept}")


def open_database(lab: Lab, afresh: bool) -> AbstractContextManager[None]:
    from detlab.data.browse.database import connected

    return connected(lab.state / "fiftyone", afresh)


def catalogue_name(lab: Lab, study: Study) -> str:
    """A team's database holds the catalogues of many labs."""
    return f"{study.name[:60]}-{value_digest([platform.node(), str(lab.root)])[:8]}"


def catalogue_key(curated: Path, root: Path) -> str:
    return value_digest([path_digest(curated), str(root)])


def _verify(lab: Lab, data: DataSettings, manifest: Manifest) -> None:
    """The record must be made of exactly the files that the manifest lists."""
    found = fetch.held(lab, data)
    if manifest.files and not found:
        raise InputError(
            f"curation has to run again, but {lab.images(data)} is not on this machine. Set {machine.DATA.name} to "
            f"where a folder is, or delete {lab.fetched / 'manifest.json'} to have a named dataset downloaded."
        )
    if changed := [file for file, digest in manifest.files.items() if found.get(file, "") != digest]:
        raise InputError(f"{changed[0]} changed after the data was fetched. Run `dvc repro` again.")
