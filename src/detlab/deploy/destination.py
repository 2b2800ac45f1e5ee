"""The folder that a command is told to write into."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from detlab.errors import InputError
from detlab.files import DRAFT, remove


@contextmanager
def own_files(out: Path, marker: str, names: Collection[str]) -> Iterator[Path]:
    """Yield a folder to write `names` and `marker` in. If the block succeeds, they replace an earlier run's in `out`.

    The marker shows that such files are this command's own. Nothing else in `out` is touched.
    """
    if blocking := [path for path in (out, *out.parents) if path.is_file()]:
        raise InputError(f"{blocking[0]} is a file. Give a folder to write into.")
    if not (out / marker).is_file() and (taken := [name for name in names if (out / name).exists()]):
        raise InputError(f"{out / taken[0]} exists, and this command did not write it. Give another folder.")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=out) as scratch:
        draft = Path(scratch)
        yield draft
        for name in names:
            remove(out / name)
        # The marker goes first, so that a run cut short here can be repeated.
        for name in (marker, *names):
            if (draft / name).exists():
                (draft / name).replace(out / name)
