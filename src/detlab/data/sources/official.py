"""The published archives of the datasets that detlab knows by name."""

from dataclasses import dataclass, replace
from pathlib import Path

from detlab.errors import InputError, nearest
from detlab.study.data import SourceSettings


@dataclass(frozen=True)
class Archive:
    name: str
    folder: str
    """What it is unpacked as."""
    address: str
    """A URL or a path."""
    checksum: str | None

    @property
    def identity(self) -> str:
        return self.checksum or self.address

    def receipt(self, root: Path) -> Path:
        """Says which archive the folder was unpacked from."""
        return root / self.folder / ".unpacked"

    def is_unpacked(self, root: Path) -> bool:
        return self.receipt(root).is_file() and self.receipt(root).read_text(encoding="utf-8") == self.identity


def _visdrone(split: str, checksum: str | None) -> Archive:
    folder = f"VisDrone2019-DET-{split}"
    address = f"https://github.com/ultralytics/assets/releases/download/v0.0.0/{folder}.zip"
    return Archive(f"{folder}.zip", folder, address, checksum)


def _coco(path: str, folder: str, checksum: str) -> Archive:
    return Archive(path.rpartition("/")[2], folder, f"http://images.cocodataset.org/{path}", checksum)


# Third parties recorded these checksums, and they disagree on test-dev's. A study can override each.
_TEST_DEV = _visdrone("test-dev", None)
_ARCHIVES = {
    "visdrone": (
        _visdrone("val", "sha256:abeea063037e5d20398837deb11084e652402a34ddf4f207bdf541a6f2a35ef9"),
        _visdrone("train", "sha256:86a77eba93137bfc16e4993860de9245b0675c0dba0d3ab98fb458699e256f84"),
        _TEST_DEV,
    ),
    "coco": (
        _coco("annotations/annotations_trainval2017.zip", "annotations", "md5:f4bbac642086de4f52a3fdda2de5fa2c"),
        _coco("zips/val2017.zip", "val2017", "md5:442b8da7639aecaf257c1dceb8ba8c80"),
        _coco("zips/train2017.zip", "train2017", "md5:cced6f7f71b7629ddf16f17bbcfab6b2"),
    ),
}


def archives_of(data: SourceSettings) -> list[Archive]:
    """The archives that a source needs, with its overrides; none for the demo or a folder."""
    known = {archive.name: archive for archive in _ARCHIVES.get(data.source, ())}
    if not known:
        return []
    if mirror := data.download.mirror:
        known = {name: replace(archive, address=f"{mirror.rstrip('/')}/{name}") for name, archive in known.items()}
    for name, own in data.download.archives.items():
        if name not in known:
            raise InputError(f"data.download.archives: {data.source} has no archive '{name}'. {nearest(name, known)}")
        checksum = None if own.checksum == "none" else (own.checksum or "").lower() or known[name].checksum
        known[name] = replace(known[name], address=own.address or known[name].address, checksum=checksum)
    return [archive for archive in known.values() if data.download.test or archive.name != _TEST_DEV.name]
