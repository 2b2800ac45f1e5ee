"""Where each of a study's sources lies on this machine, and the one folder through which stages read them all."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from detlab.files import value_digest
from detlab.study import machine
from detlab.study.data import NAMED_SOURCES, DataSettings, SourceSettings
from detlab.study.data_yaml import Location, is_yaml, locate

if TYPE_CHECKING:
    from detlab.study.lab import Lab

SCENES, COPY = "scenes", "copy"
"""The folders of `data/fetched`."""


@dataclass(frozen=True)
class Source:
    """`data.source`, whose name is empty, or an entry of `data.merge`."""

    name: str
    settings: SourceSettings
    lab: "Lab"

    @property
    def key(self) -> str:
        """Its section in params.yaml."""
        return f"data.merge.{self.name}" if self.name else "data"

    @property
    def prefix(self) -> str:
        """Starts its files' names in the manifest and the record."""
        return f"+{self.name}/" if self.name else ""

    @property
    def variable(self) -> str:
        """The environment variable that says where this machine keeps it."""
        return f"{machine.DATA.name}_{self.name.upper().replace('-', '_')}" if self.name else machine.DATA.name

    @property
    def is_moved(self) -> bool:
        return bool(os.environ.get(self.variable))

    @property
    def is_own(self) -> bool:
        """Whether it is the user's folder, and not one that detlab fills."""
        return self.settings.source not in NAMED_SOURCES and not self.settings.fiftyone_name

    @cached_property
    def path(self) -> Path:
        """Its folder or its `data.yaml`."""
        source = self.settings.source
        if source == "demo":
            return self.lab.fetched / SCENES
        if source in NAMED_SOURCES:
            return machine.cache_folder() / "datasets" / source
        if self.settings.fiftyone_name:
            return self.lab.state / "sources" / value_digest([source, self.settings.label_field])[:16]
        path = self.lab.home / Path(os.environ.get(self.variable) or source).expanduser()
        return path / Path(source).name if self.names_a_yaml and not is_yaml(path) else path

    @property
    def names_a_yaml(self) -> bool:
        return is_yaml(self.lab.home / Path(self.settings.source).expanduser())

    @cached_property
    def location(self) -> Location:
        if not self.is_own:
            return Location(self.path)
        found = locate(self.path)
        if found.description and not found.members and self.lab.home.resolve().is_relative_to(found.root.resolve()):
            return Location(found.root, (found.description,), found.description)  # The lab itself is no dataset.
        return found


def sources_of(lab: "Lab", data: DataSettings) -> list[Source]:
    """`data.source` first."""
    return [Source(name, settings, lab) for name, settings in {"": data, **data.merge}.items()]


def files_of(source: Source, files: dict[str, str], data: DataSettings) -> dict[str, str]:
    """The entries of a manifest that belong to one source, without its prefix."""
    if source.prefix:
        return {file[len(source.prefix) :]: value for file, value in files.items() if file.startswith(source.prefix)}
    others = tuple(other.prefix for other in sources_of(source.lab, data)[1:])
    return {file: value for file, value in files.items() if not file.startswith(others)}


def keeps_copy(data: DataSettings) -> bool:
    """The demo's scenes lie in the lab already."""
    return data.keep_copy and (data.source != "demo" or bool(data.merge))


def images_folder(lab: "Lab", data: DataSettings) -> Path:
    """The folder on this machine that the record's file names start from."""
    return lab.fetched / COPY if keeps_copy(data) else sources_folder(lab, data)


def sources_folder(lab: "Lab", data: DataSettings) -> Path:
    """The one source's folder or, for several, a folder of links to them, which exists only if they all do."""
    first, *others = sources = sources_of(lab, data)
    if not others:
        return first.location.root
    roots = {source.prefix: source.location.root.absolute() for source in sources}
    folder = lab.state / "sources" / value_digest({prefix: str(root) for prefix, root in roots.items()})[:16]
    if all(root.is_dir() for root in roots.values()):
        own = {member.partition("/")[0] for member in first.location.members} or _names(roots[""])
        links = {name: roots[""] / name for name in own} | {other.prefix[:-1]: roots[other.prefix] for other in others}
        folder.mkdir(parents=True, exist_ok=True)
        for name in links.keys() - _names(folder):
            with suppress(FileExistsError):  # Stages run side by side.
                (folder / name).symlink_to(links[name])
    return folder


def _names(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()}


def source_argument(text: str) -> str:
    """What `--data TEXT` becomes in a study: a name as it is, and a path made absolute."""
    return text if SourceSettings(source=text).fiftyone_name else str(Path(text).expanduser().resolve())
