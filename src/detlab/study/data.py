"""The study's `data` section."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from detlab.study.base import Section

NAMED_SOURCES = ("demo", "visdrone", "coco")
Format = Literal["yolo", "visdrone", "coco"]


class DemoSettings(Section):
    seed: int = Field(0, ge=0, description="The same seed gives the same scenes")
    train: int = Field(192, ge=1, le=1_000_000, description="Training scenes")
    val: int = Field(64, ge=1, le=1_000_000, description="Validation scenes")
    size: int = Field(128, ge=64, le=4096, description="The side of a scene, in pixels")


class ArchiveSettings(Section):
    address: str | None = Field(None, description="A URL, or a file on disk, in place of the official address")
    checksum: str | None = Field(
        None,
        pattern=r"^(sha256:[0-9a-fA-F]{64}|md5:[0-9a-fA-F]{32}|none)$",
        description="`sha256:HEX` or `md5:HEX` in place of the recorded one; `none` accepts any file",
    )


class DownloadSettings(Section):
    mirror: str | None = Field(None, description="A URL or a folder that holds the archives under their own names")
    archives: dict[str, ArchiveSettings] = Field({}, description="Overrides for single archives, by file name")
    test: bool = Field(False, description="Also fetch VisDrone's test-dev, as the test split")


class SubsetSettings(Section):
    images: int | None = Field(None, ge=1, description="Train on this many images")
    val_images: int | None = Field(None, ge=1, description="Validate on this many images")
    classes: list[str] = Field([], description="Keep these classes only, and the training images that show one")
    seed: int = Field(0, description="Picks the images; a larger subset holds every smaller one")


class SplitSettings(Section):
    share: float = Field(0.2, gt=0, lt=1, description="The chance that a flight, or a lone image, goes to validation")
    seed: int = Field(0, description="Picks the validation side")


class DataSettings(Section):
    source: str = Field("demo", min_length=1, description="`demo`, `visdrone`, `coco`, or a folder")
    format: Format | None = Field(None, description="By default told from the folder's layout")
    demo: DemoSettings = Field(default_factory=DemoSettings, description="The scenes of `source: demo`")
    download: DownloadSettings = Field(
        default_factory=DownloadSettings, description="Where `visdrone` and `coco` are fetched from"
    )
    keep_copy: bool = Field(False, description="Copy the data into the lab, so that `dvc push` and `pull` carry it")
    subset: SubsetSettings = Field(default_factory=SubsetSettings, description="A seeded part of the data")
    split: SplitSettings = Field(
        default_factory=SplitSettings, description="How a validation split is made where the data has none"
    )
    flight: str | None = Field(
        None, description="A regular expression whose first group, in an image's path, names its flight or video"
    )
    skip_broken: bool = Field(
        False, description="Leave out, and count, training images with a broken file or row instead of stopping"
    )
    allow_leaks: bool = Field(
        False, description="Keep training images that are exact copies of validation or test images"
    )

    @field_validator("flight")
    @classmethod
    def _names_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError("put the flight's name in parentheses, such as '([^/]+)_[0-9]+[.]jpg'.")
        except re.error as error:
            raise ValueError(f"this is not a regular expression: {error}.") from None
        return pattern

    @model_validator(mode="after")
    def _test_split_exists(self) -> Self:
        if self.download.test and self.source == "coco":
            raise ValueError("COCO's test labels are not public. Remove download.test.")
        return self
