"""Brings the data onto this machine, and records what it holds. Where it lies is never recorded."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from detlab.data.sources.lab_copy import update_copy
from detlab.data.sources.listing import IMAGE_SUFFIXES, has_images
from detlab.data.sources.loss import describe_loss
from detlab.data.sources.manifest import Manifest, scan
from detlab.data.sources.official import archives_of
from detlab.errors import InputError, nearest
from detlab.files import DRAFT, remove, value_digest
from detlab.study.data import NAMED_SOURCES, DataSettings, SourceSettings
from detlab.study.data_yaml import Location, is_yaml
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.study.sources import COPY, SCENES, Source, files_of, keeps_copy, sources_folder, sources_of
from detlab.study.statements import code_digest

Hashes = dict[str, str]
"""The content hash of each file, by its name in the manifest."""
_ACCEPT = "`detlab fetch --accept-loss`"


def inputs(lab: Lab, study: Study) -> dict[str, Any]:
    return _identity(study.data)


def _identity(data: DataSettings) -> dict[str, Any]:
    """The settings that name the data. A manifest holds their hash, so a new key appears only where it is set."""
    if data.source == "demo":
        own: dict[str, Any] = {"demo": data.demo.model_dump(), "generator": code_digest("detlab.data.sources.demo")}
    else:
        own = _name(data) | {"keep_copy": data.keep_copy}
    merged = {name: _name(settings) for name, settings in data.merge.items()}
    return own | ({"merge": merged, "keep_copy": data.keep_copy} if merged else {})


def _name(settings: SourceSettings) -> dict[str, Any]:
    # The name tells a folder that this machine lacks from one that the study has stopped naming.
    archives = {archive.name: archive.checksum for archive in archives_of(settings)}
    field = {"label_field": settings.label_field} if settings.label_field else {}
    return {"name": value_digest(settings.source), "archives": archives} | field


def check(lab: Lab, study: Study) -> None:
    for source in (source for source in sources_of(lab, study.data) if source.is_own):
        path, location = source.path, source.location
        place = f"{source.variable} (for {source.key}.source)" if source.is_moved else f"{source.key}.source"
        if path.is_file() and not is_yaml(path):
            raise InputError(f"{place}: {path} is a file. Name the dataset's folder, unpacked, or its data.yaml.")
        for folder in ((location.root / member).resolve() for member in location.members or [""]):
            if lab.fetched.resolve().is_relative_to(folder):
                raise InputError(
                    f"{place}: {folder} holds this lab's own outputs. Give the dataset a folder of its own."
                )
            if any(folder.is_relative_to(output.resolve()) for output in (lab.fetched, lab.curated)):
                raise InputError(
                    f"{place}: {folder} is rewritten by `dvc repro`. Copy the data to a folder of its own."
                )
        if not _is_here(source) and not _recorded(lab, study.data):
            siblings = [other.name for other in path.parent.glob("*/") if other != path]
            hint = "" if path.exists() else nearest(path.name, [*NAMED_SOURCES, *siblings])
            raise InputError(
                f"{place}: {_absence(source)}. {hint + ' ' if hint.endswith('?') else ''}Correct the name, or set "
                f"{source.variable} to where this machine keeps it, or `dvc pull` to go on without the images."
            )


def _absence(source: Source) -> str:
    if name := source.settings.fiftyone_name:
        return f"the FiftyOne dataset '{name}' or its images are not on this machine"
    if not source.path.exists():
        return f"{source.path} is missing"
    if is_yaml(source.path):
        return f"the images that {source.path} names are missing"
    return f"the folder {source.path} is empty, or has no image of a known type ({', '.join(IMAGE_SUFFIXES)})"


def absent_source(lab: Lab, study: Study) -> str | None:
    """Why `fetch` cannot see whether the user's own data has changed, if it cannot. An unattended run reports that."""
    for source in sources_of(lab, study.data):
        if source.settings.fiftyone_name and not source.path.exists():
            _export(source)
        if source.settings.source not in NAMED_SOURCES and not _is_here(source):
            return f"{source.key}.source: {_absence(source)}."
    return None


def pending(lab: Lab, study: Study) -> bool:
    data, sources = study.data, sources_of(lab, study.data)
    if (recorded := _recorded(lab, data)) is None:
        return True
    if any(source.settings.fiftyone_name and _export(source) and source.path.exists() for source in sources):
        return True
    if (data.source == "demo" and not _has_scenes(sources[0], data)) or any(_is_emptied(s, data) for s in sources):
        return True
    if _hashes(sources, data, recorded.files, remember=False) != recorded.files:
        return True
    if not (keeps_copy(data) and all(map(_is_here, sources))):
        return False
    copied = held(lab, data, remember=False)
    return any(copied.get(file, "") != digest for file, digest in recorded.files.items())


def run(lab: Lab, study: Study, accept_loss: bool = False) -> None:
    data, sources = study.data, sources_of(lab, study.data)
    last, recorded = Manifest.read(lab.fetched), _recorded(lab, data)
    written = last.files if last else {}
    for source in sources:
        _bring(source, data, written, recorded is not None, accept_loss)
    if recorded is None:
        check(lab, study)
    files = _hashes(sources, data, written)
    if not accept_loss:
        _refuse_loss(sources, data, files)
    if keeps_copy(data):
        copied = _scan_own(lab, COPY)
        for source in filter(_is_here, sources):
            found, before, wanted = (files_of(source, hashes, data) for hashes in (copied, written, files))
            update_copy(lab.fetched / COPY / source.prefix, found, before, wanted, source.location.root)
    if recorded is None or recorded.files != files:
        in_use = {COPY: keeps_copy(data), SCENES: data.source == "demo"}
        for folder in (folder for folder, is_used in in_use.items() if not is_used):
            update_copy(lab.fetched / folder, _scan_own(lab, folder), written, {}, lab.fetched)
        Manifest(source=value_digest(_identity(data)), files=files).write(lab.fetched)
        print(f"The data has {len(files):,} files.")


def _bring(source: Source, data: DataSettings, written: Hashes, is_recorded: bool, accept_loss: bool) -> None:
    """Generate, download or export the source. One that the manifest stands for may stay absent."""
    lab = source.lab
    if source.settings.source == "demo":
        if not _has_scenes(source, data):
            _generate(source, data, written)
        return
    if source.settings.fiftyone_name and (failure := _export(source)):
        if not is_recorded:
            raise InputError(failure)
        if source.path.exists() and not (accept_loss or data.keep_copy):
            raise InputError(f"{failure} To go on without the dataset, run {_ACCEPT}.")
        remove(source.path)
    if _is_here(source):
        return
    archives = archives_of(source.settings)
    if not is_recorded:
        from detlab.data.sources.archives import install

        if source.settings.fiftyone_name:
            raise InputError(f"{source.key}.source: {_absence(source)}. Mount the folder that its samples name.")
        for archive in archives:
            install(archive, source.path, lab.home)
        return
    if _is_emptied(source, data):
        if not accept_loss:
            raise InputError(
                f"{source.key}.source: {_absence(source)}, but it held the data at the last run. Mount or restore it. "
                f"To go on without the images, run {_ACCEPT}."
            )
        remove(_memory(source))
    fix = f"delete {lab.fetched / 'manifest.json'}" if archives else f"set {source.variable}"
    fix = f"To read the source, {fix}." if not source.settings.fiftyone_name else ""
    print(f"{source.key}.source is not on this machine, so its manifest is kept. {fix}")


def _generate(source: Source, data: DataSettings, written: Hashes) -> None:
    from detlab.data.sources.demo import generate

    source.lab.fetched.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=source.lab.fetched) as draft:
        generate(Path(draft), data.demo)
        found, wanted = _scan_own(source.lab, SCENES), scan(Location(Path(draft)), None)
        for file in (file for file in found.keys() - wanted.keys() if found[file] != written.get(file)):
            raise InputError(f"{source.path / file} is not one of the demo's scenes. Move it to a source of your own.")
        update_copy(source.path, found, written, wanted, Path(draft))


def _has_scenes(source: Source, data: DataSettings) -> bool:
    recorded = _recorded(source.lab, data)
    return recorded is not None and _scan_own(source.lab, SCENES) == files_of(source, recorded.files, data)


def _export(source: Source) -> str | None:
    """Write a FiftyOne dataset into the source's folder. Gives the reason if this machine does not have it."""
    from detlab.data.sources.fiftyone_source import DatasetNotHereError, export

    try:
        export(str(source.settings.fiftyone_name), source.settings.label_field, source.path)
    except DatasetNotHereError as error:
        return str(error)
    return None


def _refuse_loss(sources: list[Source], data: DataSettings, files: Hashes) -> None:
    lab = sources[0].lab
    # The same folders may have been recorded before a copy was asked for, or before another source was added.
    earlier = ({"keep_copy": keep, "merge": merge} for keep in (False, True) for merge in (data.merge, {}))
    if (last := next(filter(None, (_recorded(lab, data.model_copy(update=e)) for e in earlier)), None)) is None:
        return
    for source in (source for source in sources if source.settings.source != "demo"):
        if loss := describe_loss(files_of(source, last.files, data), files_of(source, files, data)):
            raise InputError(
                f"{source.key}.source has lost {loss} since the last run. If a copy is in progress or a drive is not "
                f"mounted, run again later. If the files were meant to go, run {_ACCEPT}."
            )


def upcoming(lab: Lab, study: Study) -> tuple[Hashes, Path] | None:
    """The files that `run` would record, and a folder that holds them now; None if this machine has no such folder."""
    data, sources = study.data, sources_of(lab, study.data)
    recorded = _recorded(lab, data)
    if data.source == "demo" and not _has_scenes(sources[0], data):
        return None
    if all(map(_is_here, sources)):
        _refuse_loss(sources, data, files := _hashes(sources, data, {}))
        return files, sources_folder(lab, data)
    if recorded and keeps_copy(data) and _hashes(sources, data, recorded.files) == recorded.files == held(lab, data):
        return recorded.files, lab.fetched / COPY
    return None


def held(lab: Lab, data: DataSettings, remember: bool = True) -> Hashes:
    """The files that later stages read, as they are now: the lab's copy, or else the sources."""
    return _scan_own(lab, COPY, remember) if keeps_copy(data) else _hashes(sources_of(lab, data), data, {}, remember)


def _hashes(sources: list[Source], data: DataSettings, known: Hashes, remember: bool = True) -> Hashes:
    """A source that is not on this machine gives what is `known` of it."""
    files: Hashes = {}
    for source in sources:
        if _is_here(source):
            folders = tuple(archive.folder for archive in archives_of(source.settings))
            found = scan(
                replace(source.location, members=folders) if folders else source.location, _memory(source), remember
            )
        else:
            found = files_of(source, known, data)
        files |= {source.prefix + file: digest for file, digest in found.items()}
    return files


def _scan_own(lab: Lab, folder: str, remember: bool = True) -> Hashes:
    return scan(Location(lab.fetched / folder), lab.state / "hashes" / folder, remember)


def _memory(source: Source) -> Path:
    """Holds the hashes of the last scan. So it also shows that this machine has read the source."""
    return source.lab.state / "hashes" / f"source{source.prefix[:-1]}"


def _is_here(source: Source) -> bool:
    """A folder with no images counts as absent: that is how a drive looks when it is not mounted."""
    if archives := archives_of(source.settings):
        return all(archive.is_unpacked(source.path) for archive in archives)
    return has_images(source.location)


def _is_emptied(source: Source, data: DataSettings) -> bool:
    """Whether a folder that this machine has read is still there, without its images, and nothing stands in for it."""
    is_users = source.settings.source not in NAMED_SOURCES
    return (
        is_users and not data.keep_copy and source.path.exists() and _memory(source).exists() and not _is_here(source)
    )


def _recorded(lab: Lab, data: DataSettings) -> Manifest | None:
    """The manifest, if it is of the sources that the study names."""
    manifest = Manifest.read(lab.fetched)
    return manifest if manifest and manifest.source == value_digest(_identity(data)) else None
