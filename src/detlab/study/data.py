"""The study's `data` section."""

import re
from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from detlab.study.base import Name, Section

NAMED_SOURCES = ("demo", "visdrone", "coco")
FIFTYONE = "fiftyone:"
"""Starts a source that is a FiftyOne dataset's name."""
Format = Literal["visdrone", "coco", "yolo", "voc", "cvat", "labelme"]
"""Each is a module in `data/formats`. Where a folder holds the same labels in two of them, the first is read."""
ExtraColumns = Literal["ignore", "polygon"]
ClassMap = dict[str, Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None]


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


class SourceSettings(Section):
    source: str = Field(min_length=1, description="`visdrone`, `coco`, a folder, a `data.yaml`, or `fiftyone:NAME`")
    format: Format | None = Field(None, description="By default told from the folder's layout")
    download: DownloadSettings = Field(
        default_factory=DownloadSettings, description="Where `visdrone` and `coco` are fetched from"
    )
    label_field: str | None = Field(
        None, description="The field of a FiftyOne dataset that holds its ground truth, where it has several"
    )
    extra_columns: ExtraColumns | None = Field(
        None,
        description="What follows the fifth value of a YOLO row: values to ignore, or more points of a polygon. By "
        "default polygons are read, and rows that could be either are refused",
    )
    class_map: ClassMap = Field(
        {}, description="A new name for a class of this source, or `null` to drop it. Classes with one name are joined"
    )

    @property
    def fiftyone_name(self) -> str | None:
        return self.source.removeprefix(FIFTYONE) if self.source.startswith(FIFTYONE) else None

    @model_validator(mode="after")
    def _settings_fit_the_source(self) -> Self:
        if self.download.test and self.source == "coco":
            raise ValueError("COCO's test labels are not public. Remove download.test.")
        if self.label_field and not self.fiftyone_name:
            raise ValueError(f"label_field is for a source `{FIFTYONE}NAME`. Remove it.")
        if self.format and self.fiftyone_name:
            raise ValueError("a FiftyOne dataset has no format to choose. Remove format.")
        return self


class DataSettings(SourceSettings):
    source: str = Field(
        "demo", min_length=1, description="`demo`, `visdrone`, `coco`, a folder, a `data.yaml`, or `fiftyone:NAME`"
    )
    class_map: ClassMap = Field(
        {},
        description="A new name for a class, or `null` to drop it, after the sources are merged. Classes with one "
        "name are joined",
    )
    merge: dict[Name, SourceSettings] = Field(
        {}, description="More sources, each under a name of your choice. Classes are merged by name"
    )
    unlabelled: list[Annotated[str, Field(min_length=1)]] = Field(
        [], description="Folders, images or videos without labels. Each teacher labels them for its students"
    )
    demo: DemoSettings = Field(default_factory=DemoSettings, description="The scenes of `source: demo`")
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
        False, description="Keep training images that are copies of validation or test images, exact or saved again"
    )
    keep_resaved_copies: bool = Field(
        False, description="Keep training images that are validation or test images saved again or resized"
    )

    @property
    def title(self) -> str:
        """What a report calls the data, such as `aquarium + reef`."""
        path = PurePath(self.source)
        first = path.parent.name if path.name.lower() in ("data.yaml", "dataset.yaml") else None
        return " + ".join([self.fiftyone_name or first or path.name, *self.merge])

    @field_validator("unlabelled", mode="before")
    @classmethod
    def _list_one_path(cls, paths: object) -> object:
        return [] if paths is None else [paths] if isinstance(paths, str) else paths

    @field_validator("flight")
    @classmethod
    def _names_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError("put the flight's name in parentheses, such as '([^/]+)_[0-9]+[.]jpg'.")
        except re.error as error:
            raise ValueError(f"this is not a regular expression: {error}.") from None
        return pattern

    @field_validator("merge")
    @classmethod
    def _demo_comes_first(cls, merge: dict[str, SourceSettings]) -> dict[str, SourceSettings]:
        if any(settings.source == "demo" for settings in merge.values()):
            raise ValueError("the demo's scenes can only be data.source. Merge the other sources into them.")
        return merge
