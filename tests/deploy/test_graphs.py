import re

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from detlab.deploy.export import graph, tracing
from detlab.deploy.export.forms import Form
from detlab.deploy.export.fp16 import to_fp16
from detlab.deploy.export.graph_nms import append_selection
from detlab.deploy.export.sample_images import extremes, framed
from detlab.deploy.metadata import Description
from detlab.deploy.runtimes.base import network_input
from detlab.deploy.runtimes.onnxruntime import open_session
from detlab.deploy.runtimes.tensorrt_engine import CalibrationBatches, bare_engine, mark_head, read_header, write_engine
from detlab.deploy.runtimes.tensorrt_operators import unsupported
from detlab.models import stored
from detlab.models.build import build
from detlab.models.nms import select
from detlab.study.evaluate import EvaluateSettings
from detlab.study.model import ModelSettings

FRAME = (96, 64)
FAMILIES = [
    "yolov5n",
    "yolov8n",
    "yolov9t",
    "yolov10n",
    "yolo11n",
    "yolo26n",
    "yolo-ds-n",
    "yolo-dos",
    "retinanet",
    "faster-rcnn",
]


def run(model, pixels):
    return open_session(model.SerializeToString(), 1).run(None, {"images": network_input(pixels)})[0]


@pytest.fixture(scope="module")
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


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_matches_pytorch_in_a_graph_that_tensorrt_reads(name, photos):
    detector = awake(name, photos)
    model = tracing.trace(detector, photos[:1], any_batch=name in ("yolo-ds-n", "yolo-dos"))
    with torch.no_grad():
        expected = detector(torch.from_numpy(network_input(photos[1:3]))).numpy()
    assert np.abs(expected[0] - expected[1]).max() > 0.1
    output = run(model, photos[1:2])[0]
    if name == "faster-rcnn":
        # Its candidates are sorted by score, so those that nearly tie may change places.
        assert np.abs(output[:, None] - expected[0, :, :100, None]).max(0).min(1).max() < 0.01
    else:
        np.testing.assert_allclose(output, expected[0], atol=0.01)
    assert (
        tracing.disagreement(detector, model, [photos[1:4] if name in ("yolo-ds-n", "yolo-dos") else photos[3:4]])
        is None
    )
    assert not [node.op_type for node in model.graph.node if re.match("Random|Dropout|Bernoulli", node.op_type)]

    half, _ = to_fp16(model, [photos[:1], extremes(FRAME)["white"]])
    append_selection(half, 3, EvaluateSettings(), suppress=not detector.nms_free)
    assert unsupported(model) == unsupported(half) == []
    onnx.shape_inference.infer_shapes(half, check_type=True, strict_mode=True)
    found = run(half, photos[1:2])
    assert found.shape == (1, 500, 6)
    assert found[0, 0, 4] == pytest.approx(expected[0, 4:].max(), abs=0.01)


def test_a_graph_that_departs_from_pytorch_is_caught(world):
    detector, _ = stored.load(world.model, trust=True)
    pixels = framed(world.training[0], (64, 64))
    model = tracing.trace(detector, pixels, any_batch=False)
    detector.out.bias.data[0] += 0.1
    assert "departs from PyTorch by 0.8 pixels" in tracing.disagreement(detector, model, [pixels])


def test_an_operator_that_tensorrt_lacks_is_named():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[3] x) => (float[?] y) { y = Unique (x) }'
    )
    assert unsupported(model) == ["Unique"]


# A product of two maps, as in DSO, the Hadamard fusion and attention. It passes 65,504 on a white image only.
PRODUCT = """
<ir_version: 8, opset_import: ["": 17]>
product (float[1, 3, 2, 2] images) => (float[1, 1, 2, 2] output0)
<float[1, 3, 1, 1] gain = {100, 100, 100}, float[1] shrink = {0.001}, float[1, 1, 1, 1] last = {0.5}> {
    map = Conv (images, gain)
    [square] squared = Mul (map, map)
    [shrink] small = Mul (squared, shrink)
    output0 = Conv (small, last)
}
"""


@pytest.mark.filterwarnings("ignore:overflow")
def test_what_would_overflow_on_a_saturated_image_stays_in_fp32():
    def in_true_fp16(model):
        return ReferenceEvaluator(model).run(None, {"images": np.ones((1, 3, 2, 2), np.float32)})[0]

    model, dim = onnx.parser.parse_model(PRODUCT), np.full((1, 2, 2, 3), 60, np.uint8)
    careless, kept = to_fp16(model, [dim])
    assert kept == []
    assert np.isinf(in_true_fp16(careless)).all()
    careful, kept = to_fp16(model, [dim, *extremes((2, 2)).values()])
    assert kept == ["square", "shrink"]
    np.testing.assert_allclose(in_true_fp16(careful), 0.5 * 0.001 * 300**2)


def test_an_fp16_file_keeps_its_ap_in_true_fp16_arithmetic_and_decodes_in_fp32(world):
    file, pixels = world.export(Form("onnx", "fp16")), framed(world.training[0], (64, 64))
    assert graph.precisions(file) == {"fp16": 5}
    (output,) = ReferenceEvaluator(onnx.load(file)).run(None, {"images": network_input(pixels)})
    np.testing.assert_allclose(output, run(onnx.load(world.export()), pixels), atol=0.1)
    assert (output[:, :2] != output[:, :2].astype(np.float16)).any()


def test_nms_in_the_graph_keeps_the_boxes_that_nms_outside_it_keeps(world):
    pixels = np.concatenate([framed(file, (64, 64)) for file in world.training[:3]])
    inside = run(onnx.load(world.export(Form("onnx", max_batch=4, nms=True))), pixels)
    outside = select(run(onnx.load(world.export(Form("onnx", max_batch=4))), pixels), 0.001, 0.7, 500, True, False)
    for rows, expected in zip(inside, outside, strict=True):
        np.testing.assert_allclose(rows[rows[:, 4] > 0], expected, atol=1e-4)


def test_the_engine_builder_can_find_the_head_that_it_keeps_out_of_int8(photos):
    body = tracing.trace(awake("yolov8n", photos), photos[:1], any_batch=False).graph
    mark_head(body)
    # How `onnx2engine` picks the head, and then its output convolutions and its Sigmoid.
    last = max(int(found[1]) for node in body.node if (found := re.search(r"/model\.(\d+)/", node.name)))
    head = [node for node in body.node if f"/model.{last}/" in node.name]
    assert sum(node.name.endswith(".2/Conv") for node in head) == 6
    assert sum(node.op_type == "Sigmoid" for node in head) == 1


def test_calibration_batches_are_full_and_hold_bytes(world):
    batches = list(CalibrationBatches(world.training[:5], Description([], [], FRAME, max_batch=4)))
    assert [(batch["img"].shape, batch["img"].dtype) for batch in batches] == [((4, 3, 64, 96), torch.uint8)] * 2
    assert all(batch["img"].is_contiguous() for batch in batches)


def test_ultralytics_reads_the_engine_header_and_a_bundle_drops_it(tmp_path):
    file, description = tmp_path / "model.engine", Description(["a", "ü"], [1, 2], FRAME, 4, gives_boxes=True)
    write_engine(file, description.metadata(), b"payload")
    assert Description.parse(read_header(file), file) == description
    assert bare_engine(file) == b"payload"
