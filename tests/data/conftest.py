import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detlab.data.formats.visdrone import CLASSES
from detlab.data.mongodb import serving
from detlab.study.lab import Lab
from detlab.study.schema import Study

WIDTH, HEIGHT = 120, 80
# For each split and image: left, top, width, height, class.
TRUTH = {
    "train": {"a": [(10, 20, 30, 15, 3), (50, 5, 7, 61, 0)], "b": [], "c": [(0, 0, 120, 80, 9)]},
    "val": {"d": [(33, 17, 11, 13, 3), (1, 2, 3, 4, 4)]},
}


@dataclass
class Samples:
    """Writes one small dataset in each format, and reads a record back into the same plain form."""

    folder: Path
    painted: int = 0

    @property
    def truth(self):
        return {split: {name: list(rows) for name, rows in images.items()} for split, images in TRUTH.items()}

    def picture(self, size=(WIDTH, HEIGHT)):
        self.painted += 1
        coarse = np.random.default_rng(self.painted).integers(0, 256, (6, 8, 3), np.uint8)
        return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)

    def image(self, path, size=(WIDTH, HEIGHT)):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.picture(size).save(path)

    def text(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="")

    def yolo_text(self, rows):
        return "".join(
            f"{c} {(x + w / 2) / WIDTH:.6f} {(y + h / 2) / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}\n"
            for x, y, w, h, c in rows
        )

    def coco_json(self, images):
        return {
            "images": [
                {"id": index, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT}
                for index, name in enumerate(images)
            ],
            "annotations": [
                {"image_id": index, "category_id": c + 1, "bbox": [x, y, w, h], "area": w * h, "iscrowd": 0}
                for index, rows in enumerate(images.values())
                for x, y, w, h, c in rows
            ],
            "categories": [{"id": index + 1, "name": name} for index, name in enumerate(CLASSES)],
        }

    def voc_xml(self, name, rows):
        objects = "".join(
            f"<object><name>{CLASSES[c]}</name><difficult>0</difficult><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
            for x, y, w, h, c in rows
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        return f"<annotation>\n<filename>{name}.jpg</filename>{size}\n{objects}</annotation>\n"

    def labelme_json(self, name, rows):
        shapes = [
            {"label": CLASSES[c], "points": [[x + w, y], [x, y + h]], "group_id": None, "shape_type": "rectangle"}
            for x, y, w, h, c in rows
        ]
        image = {"imagePath": f"..\\images\\{name}.jpg", "imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
        return {"version": "5.4.1", "flags": {}, "shapes": shapes, **image}

    def cvat_xml(self, truth):
        labels = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in CLASSES)
        images = "".join(
            f'<image name="{name}.jpg" subset="{split.title()}" width="{WIDTH}" height="{HEIGHT}">\n'
            + "".join(
                f'<box label="{CLASSES[c]}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>\n'
                for x, y, w, h, c in rows
            )
            + "</image>\n"
            for split, own in truth.items()
            for name, rows in own.items()
        )
        meta = f"<version>1.1</version><meta><project><labels>{labels}</labels></project></meta>"
        return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{meta}\n{images}</annotations>\n'

    def write(self, format, truth=TRUTH):
        root = self.folder / format
        for split, images in truth.items():
            for name, rows in images.items():
                self.image(root / split / "images" / f"{name}.jpg")
                if format == "visdrone":
                    text = "".join(f"{x},{y},{w},{h},1,{c + 1},0,0\n" for x, y, w, h, c in rows)
                    self.text(root / split / "annotations" / f"{name}.txt", text)
                elif format == "yolo":
                    self.text(root / split / "labels" / f"{name}.txt", self.yolo_text(rows))
                elif format == "voc":
                    self.text(root / split / "xml" / f"{name}.xml", self.voc_xml(name, rows))
                elif format == "labelme":
                    self.text(
                        root / split / "json" / f"{name}.json", json.dumps(self.labelme_json(name, rows), indent=1)
                    )
            if format == "coco":
                self.text(root / f"instances_{split}.json", json.dumps(self.coco_json(images), indent=1))
        if format == "yolo":
            self.text(root / "data.yaml", "".join(f"{s}: {s}/images\n" for s in truth) + f"names: {CLASSES}\n")
        elif format == "cvat":
            self.text(root / "annotations.xml", self.cvat_xml(truth))
        return root

    def named(self, dataset):
        """`plain`, with each class as its place in CLASSES."""
        return {
            split: {
                name: [(*row[:4], CLASSES.index(dataset.classes[row[4]])) for row in rows] for name, rows in own.items()
            }
            for split, own in self.plain(dataset).items()
        }

    def plain(self, dataset):
        return {
            name: {
                Path(file).stem: [
                    (*box, label)
                    for box, label in zip(split.boxes[split.rows(i)].tolist(), split.labels[split.rows(i)], strict=True)
                ]
                for i, file in enumerate(split.files)
            }
            for name, split in dataset.splits.items()
        }


@pytest.fixture
def made(tmp_path):
    return Samples(tmp_path / "my données v1.2")


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "lab").mkdir()
    return Lab(tmp_path / "lab")


@pytest.fixture(scope="session")
def study_of():
    def study_of(source, **data):
        sections = {"teachers": {}, "runs": {}, "students": {}, "targets": {}}
        return Study.model_validate({"data": {"source": str(source), **data}, "seeds": [0], **sections})

    return study_of


@pytest.fixture(scope="session")
def team_address(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("mongo")) as address:
        yield address


@pytest.fixture
def team_database(team_address, monkeypatch):
    monkeypatch.setenv("FIFTYONE_DATABASE_URI", team_address)
    return team_address
