"""The ground truth that exports are scored against and, for targets on other machines, the images."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from detlab.data.record import Dataset
from detlab.deploy.export.sample_images import spread
from detlab.errors import InputError

RECORD = "record.npz"
IMAGES = "images"


def calibration_split(count: int) -> str:
    return f"calibration-{count}"


def pack(dataset: Dataset, images: Path, calibrations: Iterable[int], copy: bool, folder: Path) -> None:
    """Write `val` and a split of training images for each count; with `copy`, their files too, byte for byte."""
    train = dataset.splits["train"]
    splits = {calibration_split(count): train.select(spread(range(len(train)), count)) for count in calibrations}
    splits["val"] = dataset.splits["val"]
    for name, split in splits.items() if copy else ():
        (folder / IMAGES / name).mkdir(parents=True)
        files = [f"{name}/{index:06}{PurePosixPath(file).suffix}" for index, file in enumerate(split.files)]
        for source, file in zip(split.files, files, strict=True):
            try:
                shutil.copyfile(images / source, folder / IMAGES / file)
            except FileNotFoundError:
                raise InputError(f"{images / source} is missing. Export on the machine that has the data.") from None
        splits[name] = replace(split, files=files)
    replace(dataset, splits=splits).save(folder / RECORD)
