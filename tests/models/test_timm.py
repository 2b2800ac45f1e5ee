"""timm backbones, and detlab's own models on them. Two tests download MobileNetV4 (15 MB), once."""

import os
import re

import cv2
import numpy as np
import onnx
import pytest
import timm
import torch
from huggingface_hub import constants

from detlab.deploy.export.exporter import Exporter
from detlab.deploy.export.forms import Form
from detlab.deploy.export.graph import precisions
from detlab.errors import InputError
from detlab.models import stored
from detlab.models.backbones import timm_backbone
from detlab.models.build import build
from detlab.models.built_in import WIDE_BINS
from detlab.models.starting_weights import load_starting_weights
from detlab.study.evaluate import EvaluateSettings
from detlab.study.schema import Run, Student, Teacher
from detlab.study.train import TrainSettings
from detlab.train.feasibility import check_run
from detlab.train.losses.assigner import Grid
from detlab.train.losses.ciou import ciou
from detlab.train.losses.detection_loss import DetectionLoss

MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"
TINY = "timm/mobilenetv3_small_050"
CLASSES = ["car", "van", "bus"]


@pytest.fixture(scope="module")
def published():
    try:
        return timm_backbone._fetch(f"timm/{MOBILENET}")
    except InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture
def no_hub(monkeypatch, tmp_path):
    """Call it to empty Hugging Face's cache and cut the network."""

    def cut():
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    return cut


@pytest.mark.parametrize("model", ["detlab-n", "yolo11n"])
@torch.no_grad()
def test_a_pretrained_backbone_computes_as_timms_and_is_stored_whole(published, no_hub, card, tmp_path, model):
    run = Run(model=model, backbone=f"timm/{MOBILENET}")
    detector, random_state = build(run, 3).eval(), torch.get_rng_state()
    revision = load_starting_weights(detector, run, CLASSES, None).backbone_revision
    assert re.fullmatch(rf"timm/{MOBILENET}@[0-9a-f]{{40}}", revision)
    assert torch.equal(torch.get_rng_state(), random_state)

    images, reference = torch.rand(1, 3, 64, 96), timm.create_model(MOBILENET, checkpoint_path=published).eval()
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = reference.forward_features((images - mean) / deviation)
    torch.testing.assert_close(detector.maps(images).backbone[-1], expected)

    stored.save(tmp_path / "stored", detector, card(**run.architecture.model_dump()))
    no_hub()
    assert torch.equal(stored.load(tmp_path / "stored")[0](images), detector(images))
    tuned = run.model_copy(update={"weights": "stored"})
    assert (
        "(backbone 100%, neck 100%, head 100%)" in load_starting_weights(build(tuned, 3), tuned, CLASSES, tmp_path)[0]
    )


def test_without_the_hub_a_pretrained_run_is_refused_and_one_from_scratch_is_not(no_hub, tmp_path):
    no_hub()
    check_run("mine", Run(backbone=TINY, pretrained=False), None, tmp_path)
    with pytest.raises(InputError, match=r"runs\.mine: backbone: .*could not be downloaded.*pretrained: false"):
        check_run("mine", Run(model="detlab-n"), None, tmp_path)


@pytest.mark.parametrize("model", ["yolo11n", "detlab-s"])
def test_a_backbone_keeps_the_batch_norm_settings_that_it_was_trained_with(make, model):
    backbone = make(model, backbone="timm/resnet10t", laed=True).backbone
    assert {layer.eps for layer in backbone.modules() if isinstance(layer, torch.nn.BatchNorm2d)} == {1e-5}


@pytest.mark.parametrize(
    ("model", "method"), [("yolo26n", "feature"), ("drone-n", "mgd"), ("yolov9t", "mgd"), ("detlab-n", "feature")]
)
def test_a_model_on_a_timm_backbone_learns_from_another(make, tmp_path, model, method):
    settings = {"backbone": TINY, "pretrained": False}
    student = Student(model=model, teacher="big", distill={"method": method}, **settings)
    check_run("mine", student, Teacher(**settings), tmp_path)
    detector = make(model, **settings)
    paths = tuple(f"{part.path}." for part in detector.parts() if part.role.startswith("backbone"))
    in_backbone = {name for name, _ in detector.named_parameters() if name.startswith(paths)}
    assert in_backbone == {f"backbone.{name}" for name, _ in detector.backbone.named_parameters()}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18x", "timm has no such model. Did you mean"),
        ("resnet18.no_such_tag", "cannot be built as a feature extractor"),
        ("test_vit", r"has maps at strides \[16\], and none at stride 8"),
    ],
)
def test_an_unfit_backbone_is_refused_with_its_cause(make, name, message):
    with pytest.raises(InputError, match=f"backbone: timm/{name}.*{message}"):
        make("detlab-n", backbone=f"timm/{name}")


@pytest.mark.parametrize("levels", [None, [4, 16, 32], [8]])
def test_levels_choose_where_the_model_detects(levels):
    run = Run(model="detlab-n", **{"levels": levels} if levels else {})
    assert build(run.architecture, 3).shapes.strides()["neck"] == (levels or [8, 16, 32])


@torch.no_grad()
def test_wide_bins_start_with_small_boxes(make, calibrate):
    widths = calibrate(make("detlab-n", levels=[8]))(torch.rand(1, 3, 64, 64))[:, 2] / 8
    assert 4 < widths.median() < 12


@pytest.mark.parametrize("distance", [0.3, 6.5, 8.0, 30.0, 400.0])
def test_the_focal_loss_of_uneven_bins_is_least_where_their_mean_is_the_distance(distance):
    loss = DetectionLoss(Grid((8,), 8, 8), WIDE_BINS, ciou, TrainSettings())
    sides, truth = torch.zeros(1, 4, 16, requires_grad=True), 4 + 8 * distance * torch.tensor([[-1.0, -1, 1, 1]])
    loss._side_loss(sides, truth, torch.tensor([0])).backward()
    # The gradient of a cross-entropy is the prediction less the target.
    target = 1 / 16 - 4 * sides.grad[0, 0]
    assert (target.sum().item(), (target > 1e-6).sum().item()) == (pytest.approx(1), 2)
    assert (target @ torch.tensor(WIDE_BINS).float()).item() == pytest.approx(distance, abs=1e-3)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_an_export_merges_timms_batch_norms_and_keeps_the_decoding_in_fp32(make, calibrate, card, tmp_path, precision):
    stored.save(tmp_path / "stored", calibrate(make("detlab-n")), card("detlab-n"))
    images = [tmp_path / f"{index}.png" for index in range(2)]
    for seed, image in enumerate(images):
        cv2.imwrite(image, np.random.default_rng(seed).integers(256, size=(64, 64, 3), dtype=np.uint8))
    form = Form("onnx", precision, calibration_images=2 * (precision == "int8"))
    file, facts = Exporter(tmp_path / "stored", images, EvaluateSettings()).write(form, tmp_path / "export")
    assert facts.problems == facts.not_in_tensorrt == []
    written = onnx.load(file).graph
    assert "BatchNormalization" not in {node.op_type for node in written.node}
    # INT8 leaves out the five first convolutions and the six last, two for each level.
    assert precisions(file)["fp32"] == (11 if precision == "int8" else 0)
    (bins,) = (onnx.numpy_helper.to_array(each) for each in written.initializer if list(each.dims) == [1, 16, 1, 1])
    assert (bins.dtype, tuple(bins.ravel())) == (np.float32, WIDE_BINS)
