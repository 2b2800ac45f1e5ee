"""Gets an archive, checks it, and unpacks it into the cache that labs share."""

import hashlib
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from filelock import FileLock
from tqdm import tqdm

from detlab.data import limits
from detlab.data.sources.download import download
from detlab.data.sources.official import Archive
from detlab.errors import InputError
from detlab.files import DRAFT, remove, replacing


def install(archive: Archive, root: Path, home: Path) -> None:
    """`home` is where a relative address starts."""
    downloads = root / ".downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    with FileLock(downloads / f"{archive.name}.lock"):
        if archive.is_unpacked(root):
            return
        if not archive.receipt(root).exists() and any((root / archive.folder).glob("*")):
            raise InputError(
                f"detlab would unpack {archive.name} over {root / archive.folder}, which it did not write. Move that "
                "folder, or give its parent as data.source."
            )
        downloaded = downloads / archive.name
        if archive.address.startswith(("http://", "https://")):
            path, found = downloaded, _download(archive, downloaded)
        else:
            path = home / Path(archive.address.removeprefix("file://")).expanduser()
            if not path.is_file():
                raise InputError(f"data.download: there is no archive {path}. Correct the address or the mirror.")
            found = _checksum(archive, path)
        if found != archive.checksum:
            raise InputError(
                f"{path} has the checksum {found}, but {archive.checksum} was expected. If you trust this file, set "
                f'data.download.archives: {{"{archive.name}": {{checksum: "{found}"}}}}'
            )
        for leftover in root.glob(f"{DRAFT}*-{archive.folder}"):
            remove(leftover)
        with replacing(root / archive.folder) as draft:
            unpack(path, draft)
            (draft / archive.receipt(root).name).write_text(archive.identity, encoding="utf-8")
        remove(downloaded)


def _checksum(archive: Archive, path: Path) -> str | None:
    if archive.checksum is None:
        return None
    algorithm = archive.checksum.partition(":")[0]
    with path.open("rb") as stream:
        return f"{algorithm}:{hashlib.file_digest(stream, algorithm).hexdigest()}"


def _download(archive: Archive, path: Path) -> str | None:
    """A wrong file is fetched once more, and then kept, so that correcting the checksum costs no download."""
    found = _checksum(archive, path) if path.is_file() else None
    for _ in range(2):
        if found and found == archive.checksum:
            break
        download(archive.address, path, "set data.download.mirror to a URL or folder that has it")
        if (found := _checksum(archive, path)) is None:
            break
    return found


def unpack(path: Path, folder: Path) -> None:
    """Without the one folder that wraps everything, if there is one. Links come out as plain files."""
    try:
        with zipfile.ZipFile(path) as zipped:
            members = {PurePosixPath(m.filename.replace("\\", "/")): m for m in zipped.infolist() if not m.is_dir()}
            for name in members:
                if name.is_absolute() or ".." in name.parts or not name.parts:
                    raise InputError(f"{path} holds '{name}', which lies outside its folder. Use another copy.")
            members = {name: member for name, member in members.items() if name.parts[0] != "__MACOSX"}
            _check_room(path, sum(member.file_size for member in members.values()), folder.parent)
            wrapped = len({name.parts[0] for name in members}) == 1 and all(len(name.parts) > 1 for name in members)
            folder.mkdir()
            for name, member in tqdm(members.items(), f"Unpacking {path.name}", unit=" files", delay=1, disable=None):
                target = folder.joinpath(*name.parts[wrapped:])
                target.parent.mkdir(parents=True, exist_ok=True)
                with zipped.open(member) as source, target.open("wb") as sink:
                    shutil.copyfileobj(source, sink)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, FileExistsError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be unpacked: {error}. Use another copy.") from None


def _check_room(path: Path, size: int, folder: Path) -> None:
    needs = f"{path} unpacks to {size / 2**30:,.1f} GB"
    if size > limits.UNPACKED_BYTES:
        raise InputError(f"{needs}, over the limit of {limits.UNPACKED_BYTES >> 30} GB. Use another copy.")
    if size > shutil.disk_usage(folder).free:
        raise InputError(f"{needs}, more than is free in {folder}. Make room, or set DETLAB_CACHE to another disk.")
