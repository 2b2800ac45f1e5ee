"""Every model that this lab has trained, by the hash of its inputs.

DVC knows a model by its stage's name, and deletes it before that stage runs. From here it comes back under any name.
Files are hard links where the disk allows, so a model that is still in runs/ takes no more room.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from detlab.errors import InputError
from detlab.files import file_digest, replacing, value_digest
from detlab.models.model_card import CARD, ModelCard, Origin
from detlab.study.lab import Lab


def origin_in(folder: Path) -> Origin | None:
    """None where there is no model, or a corrupt one."""
    with suppress(InputError):
        return ModelCard.read(folder).origin
    return None


def key_of(origin: Origin) -> str:
    return origin.inputs.key if origin.inputs else origin.key


def contents_digest(folder: Path) -> str:
    files = (path for path in folder.iterdir() if path.is_file() and path.name != CARD)
    return value_digest({path.name: file_digest(path) for path in files})


def link_or_copy(source: Path | str, target: Path | str) -> None:
    try:
        os.link(Path(source).resolve(), target)
    except OSError:
        shutil.copyfile(source, target)


class ModelStore:
    def __init__(self, lab: Lab) -> None:
        self.folder = lab.state / "trained"

    def add(self, model: Path) -> None:
        """Does nothing with a corrupt model."""
        origin = origin_in(model)
        if origin is None or origin.inputs is None:
            return
        kept = self.folder / origin.inputs.key
        known = origin_in(kept)
        if known and known.contents == origin.contents and _sizes(kept) == _sizes(model):
            kept.touch()
        elif contents_digest(model) == origin.contents:
            with replacing(kept) as draft:
                shutil.copytree(model, draft, copy_function=link_or_copy)
            kept.touch()

    def find(self, key: str) -> Path | None:
        origin = origin_in(kept := self.folder / key)
        return kept if origin and origin.contents == contents_digest(kept) else None

    def on_any_data(self, key: str) -> Path | None:
        """The model last seen in the lab whose inputs are this key's, but for the data."""
        alike = self.folder.glob(f"{key.partition('-')[0]}-*")
        return max(alike, key=lambda path: path.stat().st_mtime_ns, default=None)


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.name != CARD}


def copy_model(source: Path, target: Path, run: str, teacher: str | None) -> None:
    """Under the names that the study now uses."""
    card = ModelCard.read(source)
    assert card.origin
    card.origin.run, card.origin.teacher = run, teacher
    with replacing(target) as draft:
        shutil.copytree(source, draft, copy_function=shutil.copyfile)
        card.write(draft)
