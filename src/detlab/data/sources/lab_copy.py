"""Keeps a folder of the lab equal to a source, replacing and removing only files that detlab wrote there."""

import shutil
from contextlib import suppress
from pathlib import Path

from detlab.errors import InputError
from detlab.files import replacing


def update_copy(
    folder: Path, found: dict[str, str], written: dict[str, str], wanted: dict[str, str], origin: Path
) -> None:
    """Make `folder` hold the `wanted` files of `origin`. Each mapping gives content hashes.

    Args:
        folder: The copy.
        found: What it holds now.
        written: What detlab put there last time. Any other file is the user's, and stays.
        wanted: What it should hold.
        origin: Where those files are.
    """
    due = [file for file, digest in wanted.items() if digest and found.get(file) != digest]
    if edited := [file for file in due if found.get(file) and found[file] != written.get(file)]:
        more = f" and {len(edited) - 1:,} more files" if len(edited) > 1 else ""
        raise InputError(
            f"detlab would overwrite {folder / edited[0]}{more}, which it did not write as they are now. Make changes "
            "in the source, not here. Move or delete those files, and run again."
        )
    for file in due:
        with replacing(folder / file) as draft:
            shutil.copyfile(origin / file, draft)
    own = [file for file, digest in found.items() if digest and digest == written.get(file) and not wanted.get(file)]
    for file in own:
        (folder / file).unlink()
    for parent in sorted({parent for file in own for parent in Path(file).parents}, reverse=True):
        with suppress(OSError):  # It is not empty.
            (folder / parent).rmdir()
