"""`detlab score` from files to figures, start-up aside, at the size of VisDrone's validation split."""

import argparse
import contextlib
import io
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks import SAMPLES, Entry, simulation
from detlab.cli import score as command
from detlab.data.formats import read_split
from detlab.data.record import ANY_CLASS, Dataset, Detections
from detlab.data.result_files import visdrone_text, writing_coco
from detlab.files import write_json, write_text
from detlab.score.matching import take

IMAGES, DETECTIONS = 548, 500


def write_visdrone(scratch: Path, count: int) -> tuple[Dataset, Detections]:
    """The real sample's images over and over, with guesses round their real boxes."""
    sample = SAMPLES / "visdrone/VisDrone2019-DET-val"
    images = sorted((sample / "images").iterdir())
    for folder in ("truth/images", "truth/annotations"):
        (scratch / folder).mkdir(parents=True)
    for place in range(count):
        image = images[place % len(images)]
        shutil.copyfile(image, scratch / f"truth/images/{place:04}.jpg")
        shutil.copyfile(sample / f"annotations/{image.stem}.txt", scratch / f"truth/annotations/{place:04}.txt")
    dataset, _ = read_split(scratch / "truth")
    found = []
    for place in range(count):
        own = dataset.splits["val"].select([place])
        guesses = simulation.noisy(own, len(dataset.classes), 0.15, place, DETECTIONS // len(own.boxes) + 1)
        found.append(take(guesses, np.arange(DETECTIONS)))
        write_text(scratch / f"detections/{place:04}.txt", visdrone_text(found[-1], dataset.class_ids))
    columns = (np.concatenate([getattr(each, key) for each in found]) for key in ("boxes", "scores", "labels"))
    return dataset, Detections(np.repeat(np.arange(count), DETECTIONS), *columns)


def write_json_pair(scratch: Path, dataset: Dataset, found: Detections) -> None:
    truth = dataset.splits["val"]
    rows = [
        {"image_id": int(truth.owners[row]), "category_id": id, "bbox": truth.boxes[row].tolist()}
        | {"area": truth.areas[row], "iscrowd": int(truth.ignored[row])}
        for row, label in enumerate(truth.labels)
        for place, id in enumerate(dataset.class_ids)
        if label in (place, ANY_CLASS)
    ]
    images = [
        {"id": id, "file_name": f"{id}.jpg", "width": w, "height": h} for id, (w, h) in enumerate(truth.sizes.tolist())
    ]
    categories = [{"id": id, "name": name} for id, name in zip(dataset.class_ids, dataset.classes, strict=True)]
    annotations = [row | {"id": id} for id, row in enumerate(rows, 1)]
    write_json(scratch / "truth.json", {"images": images, "categories": categories, "annotations": annotations})
    with writing_coco(scratch / "detections.json", dataset.class_ids) as add:
        for image in range(len(truth)):
            add(image, take(found, found.images == image))


def ours(truth: Path, detections: Path, protocol: str) -> tuple[float, float]:
    start = time.perf_counter()
    figures = command.run(
        argparse.Namespace(truth=truth, detections=detections, protocol=protocol, split=None, json=True)
    )
    return time.perf_counter() - start, figures["AP"]


def theirs(truth: Path, detections: Path) -> tuple[float, float]:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        dataset = COCO(truth)
        evaluation = COCOeval(dataset, dataset.loadRes(str(detections)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return time.perf_counter() - start, 100 * evaluation.stats[0]


def run(scratch: Path) -> Iterator[Entry]:
    write_json_pair(scratch, *write_visdrone(scratch, IMAGES))
    size = f"{IMAGES} images × {DETECTIONS}"

    for protocol in ("visdrone", "coco", "ultralytics"):
        seconds, _ = ours(scratch / "truth", scratch / "detections", protocol)
        yield Entry(f"score/{protocol}, {size}, text files", seconds, None, "s")
    files = (scratch / "truth.json", scratch / "detections.json")
    (seconds, figure), (peer, peer_figure) = ours(*files, "coco"), theirs(*files)
    assert abs(figure - peer_figure) < 1e-6
    yield Entry(f"score/coco, {size}, JSON, against pycocotools", seconds, peer, "s")
