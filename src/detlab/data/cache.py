"""Images decoded and resized once, on disk, for every run and lab on this machine."""

import shutil
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from detlab.data.images import Image, fitted_size, read_image, resize_to_fit
from detlab.data.record import Split
from detlab.errors import InputError
from detlab.files import file_digest, replacing, value_digest
from detlab.study import machine
from detlab.study.statements import code_digest

RESERVE = 10 * 2**30
"""Bytes that the cache leaves free. Past that, images are decoded each time, with the same result."""


class ImageCache:
    """Raw pixels under the hash of their file. The system's page cache keeps in memory as many as fit."""

    def __init__(self, split: Split, root: Path, frame: tuple[int, int]) -> None:
        self.split, self.root, self.frame = split, root, frame
        self.sizes = np.array([fitted_size(size, self.frame) for size in split.sizes.tolist()]).reshape(-1, 2)
        # Pixels that other code decoded or resized are never reused.
        maker = value_digest([code_digest(read_image.__module__), cv2.__version__])[:12]
        self.folder = machine.cache_folder() / "images" / f"{frame[0]}x{frame[1]}-{maker}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def __getitem__(self, index: int) -> Image:
        digest = self.split.digests[index]
        width, height = self.sizes[index].tolist()
        # Each sample reads four images, and pathlib and `np.fromfile` would add a tenth to its cost.
        path, image = f"{self.folder}/{digest[:2]}/{digest}", np.empty((height, width, 3), np.uint8)
        with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
            if file.readinto(image.data) == image.size and not file.read(1):  # An entry of another size is made again.
                return image
        source = self.root / self.split.files[index]
        if not source.is_file():
            raise InputError(f"{source} is missing. Mount the data, or set {machine.DATA.name} to where it is.")
        image = resize_to_fit(read_image(source), self.frame)
        if file_digest(source) != digest:
            raise InputError(f"{source} has changed since it was curated. Run `dvc repro` again.")
        if shutil.disk_usage(self.folder).free > RESERVE:
            with replacing(Path(path)) as draft:
                image.tofile(draft)
        return image
