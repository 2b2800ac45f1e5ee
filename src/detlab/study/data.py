"""The study's `data` section."""

from pydantic import Field

from detlab.study.base import Section

NAMED_SOURCES = ("demo", "visdrone", "coco")


class DataSettings(Section):
    source: str = Field("demo", description="`demo`, `visdrone`, `coco`, or a folder")
