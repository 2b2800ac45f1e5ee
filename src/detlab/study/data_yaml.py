"""Finds the folders that a YOLO `data.yaml` names, which need not lie beside it."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

YAML_SUFFIXES = (".yaml", ".yml")
NOTHING = ("", "null", "~", None)
"""How an empty value looks after `parse`."""
_SPLIT_KEY = re.compile(r"default|train(ing|val)?|val(id(ation)?)?|test(ing|dev)?", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """Where a dataset's files lie on this machine."""

    root: Path
    """The folder that their names start from."""
    members: tuple[str, ...] = ()
    """The folders and files under `root` that belong to the dataset. Empty means all."""
    description: str | None = None
    """The one YAML file that counts, from `root`."""


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in YAML_SUFFIXES and not path.is_dir()


def parse(text: str) -> Any:
    """Every value stays a string, so that classes such as `007` and `no` keep their names."""
    return YAML(typ="base").load(text)


def split_places(settings: dict[Any, Any]) -> Iterator[tuple[str, str]]:
    """Each folder, list or image that the settings name, after its key, such as `train`."""
    for key, value in settings.items():
        if isinstance(key, str) and _SPLIT_KEY.fullmatch(key) and value not in NOTHING:
            yield from (
                (key, str(place).replace("\\", "/")) for place in (value if isinstance(value, list) else [value])
            )


def base_path(settings: dict[Any, Any]) -> str:
    return "" if settings.get("path") in NOTHING else str(settings["path"]).replace("\\", "/")


def without_parents(place: str) -> str:
    """Roboflow writes `../train/images` for a folder that lies beside the description."""
    return re.sub(r"^(\.\./)+", "", place)


def label_folders(folder: str) -> list[str]:
    """The folder with `labels` in place of its last `images`."""
    found = re.fullmatch(r"(|.*/)(?:images|Images|JPEGImages)(/.*|)", folder)
    return [f"{found[1]}{name}{found[2]}" for name in ("labels", "Labels")] if found else []


def locate(path: Path) -> Location:
    """The files of the dataset at `path`, which is a folder or a YAML file.

    Where the description names folders outside its own, the root is the nearest folder that holds them all.

        >>> locate(Path("/work/configs/birds.yaml"))  # It says `path: /work/birds` and `train: images`.
        Location(root=Path('/work'), members=('birds/images', 'birds/labels', 'configs/birds.yaml'), description=...)
    """
    is_named = is_yaml(path)
    home = Path(os.path.normpath((path.parent if is_named else path).absolute()))
    names = [path.name] if is_named else [stem + suffix for stem in ("data", "dataset") for suffix in YAML_SUFFIXES]
    file = next((home / name for name in names if (home / name).is_file()), None)
    if file is None and not is_named and len(others := list(filter(is_yaml, home.glob("[!.]*.y*ml")))) == 1:
        file = others[0]
    if file is None:
        return Location(path.parent, (path.name,), path.name) if is_named else Location(path)
    named, has_train = _named_paths(file)
    real_home = home.resolve()
    outside = {place for place in named if not place.resolve().is_relative_to(real_home)}
    outside -= {place for place in outside if place.is_relative_to(home)}  # Linked into the folder.
    if not outside and not (is_named and has_train):
        return Location(path.parent, (), path.name) if is_named else Location(path)
    inside = {
        place if place.is_relative_to(home) else home / place.resolve().relative_to(real_home)
        for place in named - outside
    }
    members = {file, *outside, *(inside if is_named and has_train else [home])}
    root = Path(os.path.commonpath([home, *outside]))
    relative = sorted(member.relative_to(root).as_posix() for member in members)
    return Location(root, () if "." in relative else tuple(relative), file.relative_to(root).as_posix())


def _named_paths(file: Path) -> tuple[set[Path], bool]:
    """What the description names that exists, with the labels, and whether every training place is among them."""
    try:
        settings = parse(file.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, YAMLError, RecursionError):
        settings = None  # The format's reader reports it.
    if not isinstance(settings, dict) or not {"names", "nc"} & settings.keys():
        return set(), False
    paths: set[Path] = set()
    trains = []
    for key, place in split_places(settings):
        found = _find(file.parent, base_path(settings), place)
        if not key.lower().startswith(("val", "test")):
            trains.append(found is not None)
        if found is None:
            continue
        if found.is_dir():
            paths.add(found)
        elif found.suffix.lower() == ".txt":
            paths.update([found, *_listed_folders(found, file.parent)])
        else:
            paths.add(found.parent)
    labels = {Path(folder) for path in paths for folder in label_folders(path.as_posix())}
    return paths | set(filter(os.path.isdir, labels)), bool(trains) and all(trains)


def _find(home: Path, base: str, place: str) -> Path | None:
    """A folder beside the description wins over `path:`, since a copied dataset still names its original there."""
    written = Path(os.path.normpath(home / posixpath.expanduser(base) / posixpath.expanduser(place)))
    beside = Path(os.path.normpath(home / without_parents(place)))
    parts = [part for part in os.path.normpath(posixpath.join(base, place)).split("/") if part not in ("", "..")]
    endings = (home.joinpath(*parts[start:]) for start in range(len(parts)))
    candidates = [written, beside] if written.is_relative_to(home) else [beside, written]
    return next(filter(os.path.exists, [*candidates, *endings]), None)


def _listed_folders(file: Path, home: Path) -> Iterator[Path]:
    """The folders in which a list's images lie. Images that are under `home` too are read from there."""
    lines = file.read_text(encoding="utf-8-sig", errors="replace").replace("\\", "/").splitlines()
    firsts = {posixpath.dirname(line): line for line in map(str.strip, lines) if line}
    own_names: set[str] | None = None
    for line in firsts.values():
        image = Path(os.path.normpath(file.parent / line))
        if not posixpath.isfile(image):
            yield file.parent  # The path is another machine's, and the reader searches for its ending.
        elif image.is_relative_to(home):
            yield image.parent
        else:
            if own_names is None:
                own_names = {name for _, _, names in os.walk(home) for name in names}
            yield home if image.name in own_names else image.parent
