"""Makes a folder of a dataset in the user's own FiftyOne database, which detlab then reads like any other.

The work is done by `fiftyone_export`, in a process of its own: FiftyOne connects to one database in a process, and a
lab has another.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from detlab.errors import BAD_INPUT, InputError
from detlab.files import DRAFT, replacing

NOT_HERE = 3
"""The exit status that stands for `DatasetNotHereError`."""


class DatasetNotHereError(InputError):
    """This machine has no such database or dataset."""


def export(name: str, field: str | None, folder: Path) -> None:
    """Make `folder` hold the dataset `name`, with the boxes of its `field`. The dataset is not changed."""
    # An administrator's client would migrate the database to its own version.
    environment = os.environ | {"FIFTYONE_DATABASE_ADMIN": "false"}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=folder.parent) as scratch:
        draft = Path(scratch) / "dataset"
        command = [sys.executable, "-m", f"{__package__}.fiftyone_export", name, field or "", str(draft)]
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            last = "".join(done.stderr.strip().splitlines()[-1:])
            cause = done.stdout.strip() if done.returncode in (BAD_INPUT, NOT_HERE) else last
            raise (DatasetNotHereError if done.returncode == NOT_HERE else InputError)(f"fiftyone:{name}: {cause}")
        # A training may be reading through the links.
        if _contents(draft) != _contents(folder):
            with replacing(folder) as new:
                draft.rename(new)


def _contents(folder: Path) -> dict[Path, Path | bytes]:
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return {path.relative_to(folder): path.readlink() if path.is_symlink() else path.read_bytes() for path in files}
