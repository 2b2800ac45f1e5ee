import textwrap
from copy import deepcopy

import pytest
import torch
from ultralytics.nn.tasks import DetectionModel

from detlab.models.build import build
from detlab.models.model_card import ModelCard
from detlab.study.model import ModelSettings


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def make():
    def make(model, classes=3, root=None, **settings):
        return build(ModelSettings(model=model, **settings), classes, root)

    return make


@pytest.fixture(scope="session")
def card():
    def card(model, classes=("car", "van", "bus"), **settings):
        architecture = ModelSettings(model=model, **settings)
        return ModelCard(architecture=architecture, classes=classes, class_ids=range(len(classes)), image_size=64)

    return card


@pytest.fixture(scope="session")
def calibrate():
    """Gives BatchNorm real statistics. With its initial ones, the output hardly depends on the image."""

    def calibrate(model, forward=None):
        norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        with torch.no_grad():
            model.train()
            (forward or model)(torch.rand(4, 3, 96, 96))
        return model.eval()

    return calibrate


@pytest.fixture(scope="session")
def write_checkpoint(calibrate):
    """Saves a model as Ultralytics' trainer does, and returns it as the file holds it."""

    def write(path, model="yolo11n.yaml", names=("car", "van", "bus")):
        if isinstance(model, str):
            model = DetectionModel(model, nc=len(names), verbose=False)
        model.names = dict(enumerate(names))
        half = deepcopy(calibrate(model)).half()
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save({"epoch": 3, "model": None, "ema": half, "train_args": {"imgsz": 320}}, path)
        return half.float()

    return write


@pytest.fixture
def own_work(tmp_path):
    """A user's folder, with a plugin and a model YAML that uses it."""
    plugin = """
        import torch
        from torch import nn

        import detlab
        from detlab.models.detector import DenseDetector, Maps, MapShape
        from detlab.models.head import Head


        @detlab.register_block
        class Squeeze(nn.Module):
            def __init__(self, channels, bias, reduction=4):
                super().__init__()
                self.down = nn.Conv2d(channels, channels // reduction, 1, bias=bias)
                self.up = nn.Conv2d(channels // reduction, channels, 1)

            def forward(self, x):
                return x * self.up(self.down(x.mean((2, 3), keepdim=True))).sigmoid()


        @detlab.register_block(sets_width=True)
        class Down(nn.Sequential):
            def __init__(self, c1, c2, kernel):
                super().__init__(nn.Conv2d(c1, c2, kernel, 2, kernel // 2), nn.BatchNorm2d(c2), nn.ReLU())


        @detlab.register_block
        class Blend(nn.Module):
            def __init__(self, widths):
                super().__init__()
                self.shares = nn.Parameter(torch.ones(len(widths)))

            def forward(self, maps):
                return sum(share * x for share, x in zip(self.shares, maps))


        @detlab.register_model("one-level")
        class OneLevel(DenseDetector):
            def __init__(self, class_count, width=16):
                super().__init__()
                self.class_count = class_count
                self.shapes = Maps([MapShape(2, width)], [MapShape(2, width)])
                self.body = Down(3, width, 3)
                self.detect = Head(class_count, self.shapes.neck)

            @property
            def head(self):
                return self.detect

            def maps(self, images, neck=True):
                x = self.body(images)
                return Maps([x], [x])
    """
    spec = """
        scales: {n: [1.0, 0.25, 1024], s: [1.0, 0.5, 1024]}
        backbone:
          - [-1, 1, Conv, [64, 3, 2]]
          - [-1, 1, Down, [128, 5]]
          - [-1, 2, Squeeze, [True]]
          - [-1, 1, Conv, [256, 3, 2]]
          - [-1, 1, C2f, [256]]
        head:
          - [[3, 4], 1, Blend, []]
          - [[2, -1], 1, Detect, [nc]]
    """
    (tmp_path / "blocks.py").write_text(textwrap.dedent(plugin))
    (tmp_path / "net.yaml").write_text(textwrap.dedent(spec))
    return tmp_path
