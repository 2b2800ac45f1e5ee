"""Brings the data onto this machine, and records what it holds. Where it lies is never recorded."""

import shutil
from pathlib import Path
from typing import Any

from detlab.data.sources.manifest import Manifest, scan
from detlab.data.sources.official import archives_of
from detlab.errors import InputError, nearest
from detlab.files import remove, replacing, value_digest
from detlab.stages.source_code import code_digest
from detlab.study import machine
from detlab.study.data import NAMED_SOURCES, DataSettings
from detlab.study.lab import Lab
from detlab.study.schema import Study


def inputs(lab: Lab, study: Study) -> dict[str, Any]:
    data = study.data
    if data.source == "demo":
        return {"demo": data.demo.model_dump(), "generator": code_digest("detlab.data.sources.demo")}
    archives = {archive.name: archive.checksum for archive in archives_of(data)}
    # The name tells a folder that this machine lacks from one that the study has stopped naming.
    return {"name": value_digest(data.source), "archives": archives, "keep_copy": data.keep_copy}


def check(lab: Lab, study: Study) -> None:
    data, origin = study.data, _origin(lab, study.data)
    if data.source in NAMED_SOURCES:
        return
    place = f"{machine.DATA.name} (for data.source)" if machine.DATA.get() else "data.source"
    if origin.is_file():
        raise InputError(f"{place}: {origin} is a file. Name the dataset's folder, unpacked.")
    if lab.fetched.resolve().is_relative_to(origin.resolve()):
        raise InputError(f"{place}: {origin} holds this lab's own outputs. Give the dataset a folder of its own.")
    if any(origin.resolve().is_relative_to(output.resolve()) for output in (lab.fetched, lab.curated)):
        raise InputError(f"{place}: {origin} is rewritten by `dvc repro`. Copy the data to a folder of its own.")
    if not _is_here(lab, data) and not _recorded(lab, study):
        siblings = [path.name for path in origin.parent.glob("*/") if path != origin]
        hint = nearest(origin.name, [*NAMED_SOURCES, *siblings])
        raise InputError(
            f"{place}: the folder {origin} is {'empty' if origin.exists() else 'missing'}. "
            f"{hint + ' ' if hint.endswith('?') else ''}Correct the name, or set {machine.DATA.name} to where this "
            "machine keeps it, or `dvc pull` to go on without the images."
        )


def pending(lab: Lab, study: Study) -> bool:
    data, recorded = study.data, _recorded(lab, study)
    if recorded is None:
        return True
    if data.source != "demo" and not _is_here(lab, data):
        return False
    return _hashes(lab, data, remember=False) != recorded.files or bool(_copies_due(lab, data, recorded.files, False))


def run(lab: Lab, study: Study) -> None:
    data, recorded = study.data, _recorded(lab, study)
    if data.source == "demo":
        if recorded is None or _hashes(lab, data) != recorded.files:
            from detlab.data.sources.demo import generate

            with replacing(lab.images(data)) as draft:
                generate(draft, data.demo)
    elif not _is_here(lab, data):
        if recorded:
            cure = f"delete {lab.fetched / 'manifest.json'}" if archives_of(data) else f"set {machine.DATA.name}"
            print(f"The source is not on this machine, so its manifest is kept. To read the source, {cure}.")
            return
        from detlab.data.sources.archives import install

        check(lab, study)
        for archive in archives_of(data):
            install(archive, _origin(lab, data), lab.home)
    files = _hashes(lab, data)
    for file in _copies_due(lab, data, files, True):
        if file in files:
            with replacing(_copy(lab) / file) as draft:
                shutil.copyfile(_origin(lab, data) / file, draft)
        else:
            remove(_copy(lab) / file)
    if recorded is None or recorded.files != files:
        for leftover in set(lab.fetched.glob("*/")) - {lab.images(data)}:
            remove(leftover)
        Manifest(source=value_digest(inputs(lab, study)), files=files).write(lab.fetched)
        print(f"The data has {len(files):,} files.")


def held(lab: Lab, data: DataSettings, remember: bool = True) -> dict[str, str]:
    """The hashes of the files that later stages read, as they are now: the lab's copy, or else the source."""
    if lab.images(data) == _copy(lab):
        return scan(_copy(lab), (), lab.state / "hashes/copy", remember)
    return _hashes(lab, data, remember)


def _hashes(lab: Lab, data: DataSettings, remember: bool = True) -> dict[str, str]:
    folders = [archive.folder for archive in archives_of(data)]
    return scan(_origin(lab, data), folders, lab.state / "hashes/source", remember)


def _origin(lab: Lab, data: DataSettings) -> Path:
    return lab.images(data.model_copy(update={"keep_copy": False}))


def _copy(lab: Lab) -> Path:
    return lab.fetched / "copy"


def _is_here(lab: Lab, data: DataSettings) -> bool:
    """An empty folder counts as absent: that is how a drive looks when it is not mounted."""
    origin = _origin(lab, data)
    if archives := archives_of(data):
        return all(archive.is_unpacked(origin) for archive in archives)
    return origin.is_dir() and any(origin.iterdir())


def _recorded(lab: Lab, study: Study) -> Manifest | None:
    """The manifest, if it is of the source that the study names."""
    manifest = Manifest.read(lab.fetched)
    return manifest if manifest and manifest.source == value_digest(inputs(lab, study)) else None


def _copies_due(lab: Lab, data: DataSettings, files: dict[str, str], remember: bool) -> list[str]:
    """The files in which the lab's copy differs from the source."""
    if lab.images(data) != _copy(lab):
        return []
    copied = held(lab, data, remember)
    return [file for file in files | copied if files.get(file, "") != copied.get(file, "")]
