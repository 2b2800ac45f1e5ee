"""What must hold for the smallest model of each family, and for each switch."""

import re
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pytest
import torch

from detlab.models import stored
from detlab.models.build import build
from detlab.models.built_in import BUILT_IN
from detlab.models.detector import DenseDetector, Detector
from detlab.models.folding import fold
from detlab.study.model import ModelSettings
from detlab.study.train import TrainSettings
from detlab.train.augment.sample import Labels
from detlab.train.loader import collate
from detlab.train.losses.assigner import Grid
from detlab.train.losses.detection_loss import DetectionLoss, run_branch
from detlab.train.parts import box_loss

HEIGHT, WIDTH = 64, 96
BOXES = np.array([[4, 4, 14, 16], [30, 10, 60, 44], [2, 2, 94, 62]], np.float32)
FAMILIES = [name for name in BUILT_IN if not re.search(r"(\d|ds-)[smblxce](-p2)?$", name)]
SWITCHES = [
    {"model": "yolo-ds-n", "dsg": False, "msg_operator": "mean", "msg_groups": 2, "msg_rescale": False},
    {"model": "yolo-ds-n", "msg": False, "dsg_operator": "max", "gate_damping": False},
    {"model": "yolo-ds-n", "dsg_operator": "mean", "msg_operator": "max", "msg_groups": "paths"},
    {"model": "yolo-ds-n", "msg_groups": 4, "msg_alpha": 1.0, "msg_beta": 0.0, "loss": "inner-ciou"},
    {"model": "yolo11n", "dsg": True, "msg": True, "loss": "shape-iou-dot"},
    {"model": "yolo11n", "laed": True, "laed_groups": 32, "loss": "shape-nwd"},
    {"model": "yolo26n", "laed": True, "dsg": True, "loss": "shape-nwd-printed"},
    {"model": "yolo-dos-baseline", "msnfca": True, "msnfca_branches": 3, "dcam": "sam"},
    {"model": "yolo-dos-baseline", "psienet": True, "fusion": "product", "levels": [4, 8, 16, 32]},
    {"model": "yolo-dos-baseline", "laed": True, "laed_groups": 8},
    {"model": "yolo-dos", "msnfca_branches": 5, "dcam": "fam", "fusion": "sum", "levels": [16, 32]},
    {"model": "yolo-dos", "msnfca_placement": "bottlenecks", "dcam": "cascade", "dsg": True, "msg": True},
    {"model": "detlab-n", "levels": [4, 16], "laed": True},
    {"model": "yolo-ds-n", "backbone": "timm/mobilenetv3_small_050", "pretrained": False},
]
CASES = [{"model": name} for name in FAMILIES] + SWITCHES


def loss_of(detector, settings, images, boxes):
    classes = np.arange(len(boxes))
    if not isinstance(detector, DenseDetector):
        truth = [torch.from_numpy(boxes)] * len(images), [torch.from_numpy(classes)] * len(images)
        return sum(detector.losses(images, *truth)[0].values())
    grid = Grid(tuple(shape.stride for shape in detector.shapes.neck), WIDTH, HEIGHT)
    batch = collate(images, images, [Labels(boxes, classes, np.zeros(len(boxes), bool))] * len(images), grid)
    loss, neck = DetectionLoss(grid, detector.box_bins, box_loss(settings), TrainSettings()), detector.maps(images).neck
    return sum(sum(loss(run_branch(branch, neck), batch).values()) for branch in detector.branches)


class Trained(NamedTuple):
    detector: Detector
    settings: ModelSettings
    unreached: list[str]
    loss_without_objects: float
    images: torch.Tensor
    output: torch.Tensor


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join(map(str, case.values())))
def trained(request, calibrate):
    torch.manual_seed(0)
    settings = ModelSettings(**request.param)
    detector = build(settings, 3)
    images = torch.rand(2, 3, HEIGHT, WIDTH)
    optimiser = torch.optim.Adam(detector.parameters(), 3e-4, fused=True)
    for boxes in (BOXES[:0], BOXES):
        optimiser.zero_grad()
        loss = loss_of(detector, settings, images, boxes)
        loss.backward()
        optimiser.step()
        if not len(boxes):
            loss_without_objects = loss.item()
    trainable = {name: value.grad for name, value in detector.named_parameters() if value.requires_grad}
    unreached = [name for name, grad in trainable.items() if grad is None or not grad.isfinite().all()]
    detector.zero_grad()
    with torch.no_grad():
        output = calibrate(
            detector, lambda x: detector(x) if isinstance(detector, DenseDetector) else detector.maps(x)
        )(images[:1])
    return Trained(detector, settings, unreached, loss_without_objects, images[:1], output)


def test_the_cases_cover_every_family_and_setting():
    assert len(FAMILIES) == 17
    used = {key for case in CASES for key in case}
    assert set(ModelSettings.model_fields) - used == {"plugin", "options", "nwd_constant", "inner_ratio"}


def test_a_backward_pass_reaches_every_trainable_parameter(trained):
    assert trained.unreached == []


def test_a_batch_without_objects_has_a_finite_loss(trained):
    assert 0 < trained.loss_without_objects < float("inf")


@torch.no_grad()
def test_a_non_square_image_gives_the_declared_maps_and_scored_boxes(trained):
    maps = trained.detector.maps(trained.images)
    for found, declared in zip(maps, trained.detector.shapes, strict=True):
        expected = [(1, channels, -(-HEIGHT // stride), -(-WIDTH // stride)) for stride, channels in declared]
        assert [level.shape for level in found] == expected
    assert trained.detector.maps(trained.images, neck=False).neck == []
    assert trained.output.shape[:2] == (1, 4 + 3)
    assert trained.output.isfinite().all()
    assert 0 <= trained.output[:, 4:].min() < trained.output[:, 4:].max() <= 1


@torch.no_grad()
def test_evaluation_is_deterministic_and_draws_no_random_numbers(trained):
    state = torch.get_rng_state()
    assert torch.equal(trained.detector(trained.images), trained.output)
    assert torch.equal(torch.get_rng_state(), state)


@torch.no_grad()
def test_a_stored_model_gives_the_same_output(trained, card, tmp_path):
    written = card(**trained.settings.model_dump())
    stored.save(tmp_path, trained.detector, written)
    loaded, read = stored.load(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    assert read == written
    assert torch.equal(loaded(trained.images), trained.output)


@torch.no_grad()
def test_the_folded_form_equals_the_trained_one(trained):
    # In double precision, since a barely trained network magnifies rounding errors.
    detector, images = deepcopy(trained.detector).double(), trained.images.double()
    folded = fold(detector)
    left = [name for name, module in folded.named_modules() if isinstance(module, torch.nn.BatchNorm2d)]
    # timm's own are merged on export, which test_timm checks.
    assert [name for name in left if not (trained.settings.timm_name and name.startswith("backbone."))] == []
    neck = detector.maps(images).neck
    assert (neck[0] - detector.maps(images.flip(3)).neck[0]).abs().max() > 0.01
    torch.testing.assert_close(folded.maps(images).neck, neck, rtol=1e-5, atol=1e-5)
    if isinstance(detector, DenseDetector):
        torch.testing.assert_close(folded(images), detector(images), rtol=1e-5, atol=1e-6)
