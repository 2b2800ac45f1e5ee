"""Reading and curating datasets the size of VisDrone, COCO and BCCD, which are made by repeating the real samples."""

import itertools
import json
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import SAMPLES, Entry, alternating
from detlab.data.formats import read_dataset
from detlab.data.formats.visdrone import CLASSES
from detlab.selftest.epoch_time import apart
from detlab.selftest.stock import yolo_copy
from detlab.stages import curate, fetch
from detlab.study.data import DataSettings
from detlab.study.lab import Lab
from detlab.study.schema import Study

VISDRONE = {"train": 6_471, "val": 548}
COCO_IMAGES, COCO_BOXES = 118_000, 860_000
TRAIN = "VisDrone2019-DET-train"


def run(scratch: Path) -> Iterator[Entry]:
    whole = scratch / "whole"
    for split, count in VISDRONE.items():
        _repeat(SAMPLES / f"visdrone/VisDrone2019-DET-{split}", whole / f"VisDrone2019-DET-{split}", count)
    yolo = yolo_copy(whole, scratch / "yolo").parent
    yield Entry("data/read", *alternating(lambda: apart(_read, yolo), lambda: apart(_scan, yolo)), "s")
    yield from _entries("read-visdrone", min(_apart(_read, whole / TRAIN) for _ in range(3)))
    yield from _entries("curate", _apart(_fetch_and_curate, whole, scratch / "lab"))

    _link(whole / TRAIN, scratch / "tenfold" / TRAIN, 10)
    yield from _entries("read-tenfold", _apart(_read, scratch / "tenfold"))
    # Decoding is one independent step an image, and ten times the images would fill the disk.
    yield from _entries("catalogue", _apart(_catalogue, whole, scratch / "onefold-lab", 1))
    yield from _entries("catalogue-tenfold", _apart(_catalogue, whole, scratch / "tenfold-lab", 10))

    for name, times in {"read-voc": 1, "read-voc-tenfold": 10}.items():
        _repeat_voc(SAMPLES / "bccd", scratch / name, times)
        yield from _entries(name, min(_apart(_read, scratch / name) for _ in range(3)))

    _write_coco(scratch / "instances_train.json")
    yield from _entries("read-coco", _apart(_read, scratch / "instances_train.json"))


def _entries(name: str, figures: tuple[float, float]) -> list[Entry]:
    return [Entry(f"data/{name}", figures[0], None, "s"), Entry(f"data/{name}-memory", figures[1], None, "GB")]


def _apart(work: Callable[..., float], *arguments: object) -> tuple[float, float]:
    """The seconds that the work reports, and its peak memory, in a process of its own."""
    return apart(_with_peak, work, *arguments)


def _with_peak(work: Callable[..., float], *arguments: object) -> tuple[float, float]:
    seconds = work(*arguments)
    # getrusage would include the peak of the parent, from before the fork.
    return seconds, int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def _repeat(source: Path, target: Path, count: int) -> None:
    """Bytes after a JPEG's end make each copy a file of its own, so that none is dropped as a duplicate."""
    for part in ("images", "annotations"):
        (target / part).mkdir(parents=True)
    for index, image in zip(range(count), itertools.cycle(sorted((source / "images").iterdir()))):
        name = f"{image.stem[:-7]}{index:07}"
        (target / f"images/{name}.jpg").write_bytes(image.read_bytes() + b"%d\xff\xd9" % index)
        shutil.copyfile(source / f"annotations/{image.stem}.txt", target / f"annotations/{name}.txt")


def _link(source: Path, target: Path, times: int) -> None:
    for part in ("images", "annotations"):
        (target / part).mkdir(parents=True)
        for path, copy in itertools.product((source / part).iterdir(), range(times)):
            (target / part / f"{path.stem}-{copy}{path.suffix}").hardlink_to(path)


def _repeat_voc(source: Path, target: Path, times: int) -> None:
    for part in ("JPEGImages", "Annotations"):
        (target / part).mkdir(parents=True)
        for path, copy in itertools.product((source / part).iterdir(), range(times)):
            shutil.copyfile(path, target / part / f"{path.stem}-{copy}{path.suffix}")
    (target / "ImageSets/Main").mkdir(parents=True)
    for path in (source / "ImageSets/Main").iterdir():
        names = (f"{name}-{copy}\n" for name in path.read_text().split() for copy in range(times))
        (target / "ImageSets/Main" / path.name).write_text("".join(names))


def _write_coco(path: Path) -> None:
    """With the real polygons, which are most of the real file's bytes."""
    sample = json.loads((SAMPLES / "coco/annotations/instances_train2017.json").read_bytes())
    images = zip(range(COCO_IMAGES), itertools.cycle(sample["images"]))
    boxes = zip(range(COCO_BOXES), itertools.cycle(sample["annotations"]))
    sample["images"] = [image | {"id": index, "file_name": f"{index:012}.jpg"} for index, image in images]
    sample["annotations"] = [box | {"id": index, "image_id": index % COCO_IMAGES} for index, box in boxes]
    path.write_text(json.dumps(sample))


def _read(path: Path) -> float:
    start = time.perf_counter()
    reading = read_dataset(path)
    seconds = time.perf_counter() - start
    if reading.problems:
        raise RuntimeError(reading.problems[0])
    return seconds


def _scan(root: Path) -> float:
    """The scan that an Ultralytics dataset starts with, on labels that are already in its format."""
    from ultralytics.data.dataset import YOLODataset

    def scan(split: str) -> int:
        (root / f"labels/{split}.cache").unlink(missing_ok=True)
        return len(YOLODataset(str(root / "images" / split), data={"names": dict(enumerate(CLASSES))}, augment=False))

    scan("val")  # What it imports on first use is not held against it.
    start, scanned = time.perf_counter(), scan("train")
    seconds = time.perf_counter() - start
    if scanned < 0.95 * VISDRONE["train"]:
        raise RuntimeError("Ultralytics left out too many images for a fair comparison.")
    return seconds


def _fetch_and_curate(source: Path, root: Path) -> float:
    """With nothing remembered: hashing and decoding are counted."""
    sections = {"teachers": {}, "runs": {}, "students": {}, "targets": {}}
    study = Study.model_validate({"data": {"source": str(source)}, "seeds": [0], **sections})
    start = time.perf_counter()
    fetch.run(Lab(root), study)
    curate.run(Lab(root), study)
    return time.perf_counter() - start


def _catalogue(source: Path, root: Path, times: int) -> float:
    """Curation after decoding: finding duplicates and leaks, fixing boxes, and loading FiftyOne."""
    from detlab.data.curation import rules
    from detlab.data.curation.intake import Intake
    from detlab.data.curation.signatures import Signature

    dataset, splits = read_dataset(source).dataset, {}
    for name, split in dataset.splits.items():
        files = [f"{copy}/{file}" for copy in range(times) for file in split.files]
        splits[name] = replace(split.select(np.tile(np.arange(len(split)), times)), files=files, digests=files)
    dataset, random = replace(dataset, splits=splits), np.random.default_rng(0)
    signatures = {
        file: Signature(int.from_bytes(random.bytes(8)), random.bytes(64))
        for split in splits.values()
        for file in split.files
    }
    with curate.open_database(Lab(root)):
        from detlab.data.browse.fiftyone_dataset import Catalogue

        start = time.perf_counter()
        _, findings = rules.curate(Intake(dataset, source, signatures, {}, [], []), set(), DataSettings())
        catalogue = Catalogue.build("bench", dataset, source, None)
        for finding in findings:
            catalogue.tag(finding)
        return time.perf_counter() - start
