import re

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from detlab.deploy.export import graph, tracing
from detlab.deploy.export.forms import Form
from detlab.deploy.export.fp16 import to_fp16
from detlab.deploy.export.graph_nms import append_selection
from detlab.deploy.export.sample_images import extremes, framed
from detlab.deploy.runtimes.base import network_input
from detlab.deploy.runtimes.tensorrt_operators import unsupported
from detlab.models import stored
from detlab.models.nms import select
from detlab.study.evaluate import EvaluateSettings
from tests.deploy.conftest import FRAME, awake, run_graph

FAMILIES = [
    "yolov5n",
    "yolov8n",
    "yolov9t",
    "yolov10n",
    "yolo11n",
    "yolo26n",
    "yolo-ds-n",
    "yolo-dos",
    "detlab-n",
    "retinanet",
    "faster-rcnn",
]


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_matches_pytorch_in_a_graph_that_tensorrt_reads(name, photos):
    detector = awake(name, photos)
    model = tracing.trace(detector, photos[:1], any_batch=name in ("yolo-ds-n", "yolo-dos"))
    with torch.no_grad():
        expected = detector(torch.from_numpy(network_input(photos[1:3]))).numpy()
    assert np.abs(expected[0] - expected[1]).max() > 0.1
    output = run_graph(model, photos[1:2])[0]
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
    found = run_graph(half, photos[1:2])
    assert found.shape == (1, 500, 6)
    assert found[0, 0, 4] == pytest.approx(expected[0, 4:].max(), abs=0.01)


def test_a_graph_that_differs_from_pytorch_is_caught(world):
    detector, _ = stored.load(world.model, trust=True)
    pixels = framed(world.training[0], (64, 64))
    model = tracing.trace(detector, pixels, any_batch=False)
    detector.out.bias.data[0] += 0.1
    assert "differs from PyTorch by 0.8 pixels" in tracing.disagreement(detector, model, [pixels])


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
    np.testing.assert_allclose(output, run_graph(onnx.load(world.export()), pixels), atol=0.1)
    assert (output[:, :2] != output[:, :2].astype(np.float16)).any()


def test_nms_in_the_graph_keeps_the_boxes_that_nms_outside_it_keeps(world):
    pixels = np.concatenate([framed(file, (64, 64)) for file in world.training[:3]])
    inside = run_graph(onnx.load(world.export(Form("onnx", max_batch=4, nms=True))), pixels)
    outside = select(
        run_graph(onnx.load(world.export(Form("onnx", max_batch=4))), pixels), 0.001, 0.7, 500, True, False
    )
    for rows, expected in zip(inside, outside, strict=True):
        np.testing.assert_allclose(rows[rows[:, 4] > 0], expected, atol=1e-4)


@pytest.mark.parametrize("bins", ["0, 1, 2", "0, 1.5, 6"])
def test_the_expectation_over_box_bins_is_decoding_however_they_are_spaced(bins):
    body = onnx.parser.parse_graph(
        f"""g (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y)
        <float[3, 1, 1, 1] weights = {{1, 2, 3}}, float[1, 3, 1, 1] bins = {{{bins}}}> {{
            logits = Conv (x, weights)
            shares = Softmax <axis = 1> (logits)
            y = Conv (shares, bins)
        }}"""
    )
    assert [node.output[0] for node in graph.decoding(body)] == ["shares", "y"]
