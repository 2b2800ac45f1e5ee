"""The folder that a command is told to write."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from detlab.errors import InputError
from detlab.files import replacing


@contextmanager
def own_folder(out: Path, marker: str, names: Collection[str]) -> Iterator[Path]:
    """Replace a folder whole, but only one that is empty or holds nothing but this command's earlier output."""
    out = out.resolve()
    held = {path.name for path in out.iterdir()} if out.is_dir() else set()
    if out.is_file() or (held and not (marker in held and held <= {marker, *names})):
        raise InputError(f"{out} already holds other files. Give a new or empty folder.")
    if Path.cwd().is_relative_to(out):
        raise InputError(f"{out} would be replaced while it is the working folder. Give a new folder.")
    with replacing(out) as draft:
        draft.mkdir()
        yield draft
