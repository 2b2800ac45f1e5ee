"""A detector small enough to train in seconds, so that exports are judged on real AP against real ground truth."""

import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from detlab.data.record import Dataset, Split
from detlab.deploy.export.exporter import Exporter
from detlab.deploy.export.forms import Form
from detlab.deploy.export.sample_images import framed
from detlab.deploy.runtimes.base import network_input
from detlab.deploy.runtimes.onnxruntime import open_session
from detlab.files import file_digest, write_json
from detlab.models import stored
from detlab.models.build import build
from detlab.models.model_card import ModelCard
from detlab.study.evaluate import EvaluateSettings
from detlab.study.lab import Lab
from detlab.study.model import ModelSettings
from detlab.study.reading import read_study

PLUGIN = """
import torch
from torch import nn

import detlab
from detlab.models.detector import Detector, Maps, MapShape


class Spotter(Detector):
    def __init__(self, class_count):
        super().__init__()
        self.class_count, self.shapes = class_count, Maps([MapShape(8, 24)], [MapShape(8, 24)])
        steps = [(3, 12, 2), (12, 24, 2), (24, 24, 2), (24, 24, 1)]
        blocks = [(nn.Conv2d(a, b, 3, stride, 1), nn.BatchNorm2d(b), nn.SiLU()) for a, b, stride in steps]
        self.body = nn.Sequential(*(layer for block in blocks for layer in block))
        self.out = nn.Conv2d(24, 4 + class_count, 1)

    def maps(self, images, neck=True):
        return Maps(*[[self.body(images)]] * 2)

    def forward(self, images):
        raw = self.out(self.body(images))
        rows, columns = torch.meshgrid(torch.arange(raw.shape[2]), torch.arange(raw.shape[3]), indexing="ij")
        cells = torch.stack([columns, rows]).flatten(1).to(raw) + 0.5
        raw = raw.flatten(2)
        return torch.cat([8 * (cells + raw[:, :2]), 16 + 4 * raw[:, 2:4], raw[:, 4:].sigmoid()], 1)


@detlab.register_model("spotter")
def spotter(class_count):
    return Spotter(class_count)
"""
CLASSES = ["red's", 'blue "ü" <&>']
CLASS_IDS = [3, 7]
FRAME = (96, 64)
COLOURS = [(230, 40, 40), (40, 40, 230)]


def paint(squares, width=64, height=64):
    """From rows of left, top, side and label."""
    image = np.full((height, width, 3), 114, np.uint8)
    for left, top, side, label in squares:
        image[top : top + side, left : left + side] = COLOURS[label]
    return image


def scatter(random):
    """One square in each half of a scene."""
    return [
        (random.integers(12) + start, random.integers(44), random.integers(12, 20), random.integers(2))
        for start in (0, 32)
    ]


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imencode(".png", image[..., ::-1])[1].tofile(path)
    return path


def write_split(folder, name, count, random):
    scenes = [scatter(random) for _ in range(count)]
    files = [f"{name}/{index + 100:012}.png" for index in range(count)]
    for file, squares in zip(files, scenes, strict=True):
        save_image(folder / file, paint(squares))
    rows = np.concatenate(scenes)
    return Split(
        files=files,
        digests=[file_digest(folder / file) for file in files],
        ids=list(range(100, 100 + count)),
        sizes=np.full((count, 2), 64),
        starts=np.arange(count + 1) * 2,
        boxes=rows[:, [0, 1, 2, 2]].astype(float),
        labels=rows[:, 3],
        ignored=np.zeros(len(rows), bool),
        areas=rows[:, 2] ** 2.0,
    )


def train(detector, random, steps=400):
    optimizer = torch.optim.Adam(detector.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=steps)
    for _ in range(steps):
        scenes = [scatter(random) for _ in range(8)]
        output = detector(torch.from_numpy(np.stack([paint(squares) for squares in scenes])).permute(0, 3, 1, 2) / 255)
        left, top, side, label = torch.tensor(np.concatenate(scenes)).T
        truth = torch.stack([left + side / 2, top + side / 2, side, side], 1)
        image, cell = torch.arange(8).repeat_interleave(2), (truth[:, 1] // 8 * 8 + truth[:, 0] // 8).long()
        present = torch.zeros_like(output[:, 4:])
        present[image, label, cell] = 1
        loss = functional.l1_loss(output[image, :4, cell], truth)
        optimizer.zero_grad()
        (loss + 30 * functional.binary_cross_entropy(output[:, 4:], present)).backward()
        optimizer.step()
        schedule.step()


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """A trained `model`, a `dataset` with its `images`, and `export(form)`, which gives a file."""
    folder, random = tmp_path_factory.mktemp("world"), np.random.default_rng(0)
    images = folder / "images"
    splits = {name: write_split(images, name, count, random) for name, count in (("train", 24), ("val", 40))}
    (folder / "spotter.py").write_text(PLUGIN)
    settings = ModelSettings(model="spotter", plugin="spotter.py")
    torch.manual_seed(0)
    detector = build(settings, 2, folder)
    train(detector, random)
    card = ModelCard(architecture=settings, classes=CLASSES, class_ids=CLASS_IDS, image_size=64)
    stored.save(folder / "model", detector, card, folder)
    training = [images / file for file in splits["train"].files]
    exporter, written = Exporter(folder / "model", training, EvaluateSettings(), trust=True), {}

    def export(form=Form("onnx")):  # noqa: B008  It is frozen.
        if form not in written:
            written[form] = exporter.write(form, folder / form.name)
        file, facts = written[form]
        assert facts.problems == []
        return file

    return SimpleNamespace(
        model=folder / "model",
        dataset=Dataset("coco", CLASSES, CLASS_IDS, splits),
        images=images,
        training=training,
        export=export,
        paint=paint,
        save_image=save_image,
    )


@pytest.fixture
def make_lab(world, tmp_path):
    """A lab in which the run `spot` is trained, and a function that gives its study for some targets."""

    lab = Lab(tmp_path / "lab")
    shutil.copytree(world.model, lab.models / "spot-0")
    shutil.copytree(world.images, tmp_path / "images")
    world.dataset.save(lab.record)
    (lab.root / "dvc.yaml").touch()

    def make(targets, **more):
        quick = {name: {"timing": {"runs": 3, "warmup": 1}} | target for name, target in targets.items()}
        study = {"data": {"source": "../images"}, "seeds": [0], "teachers": {}, "students": {}, "exports": ["spot"]}
        write_json(lab.params, study | {"runs": {"spot": {"model": "yolo11n"}}, "targets": quick} | more)
        return lab, read_study(lab.params)

    return make


@pytest.fixture
def store_untrained():
    def store(name, folder):
        card = ModelCard(architecture=ModelSettings(model=name), classes=CLASSES, class_ids=CLASS_IDS, image_size=128)
        stored.save(folder, build(card.architecture, len(CLASSES)), card)

    return store


def run_graph(model, pixels):
    return open_session(model.SerializeToString(), 1).run(None, {"images": network_input(pixels)})[0]


@pytest.fixture(scope="session")
def photos(samples):
    return np.concatenate([framed(file, FRAME) for file in sorted((samples / "coco/val2017").iterdir())[:8]])


def awake(name, photos):
    """With fresh BatchNorm statistics a network gives its biases whatever it sees, and any graph would match it."""
    torch.manual_seed(0)
    detector = build(ModelSettings(model=name), 3).eval()
    for layer in detector.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1
            nn.init.constant_(layer.weight, 0.3)
    if name == "faster-rcnn":
        detector.network.rpn._post_nms_top_n["testing"] = 60
    with torch.no_grad():
        detector(torch.from_numpy(network_input(photos)))
    return detector.eval()
