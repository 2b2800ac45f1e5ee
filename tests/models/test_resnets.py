"""The fixed-shape inference of Faster R-CNN and RetinaNet against torchvision's own."""

import numpy as np
import onnxruntime
import pytest
import torch
from torchvision.ops import box_convert, nms

from detlab.deploy.export.tracing import trace
from detlab.deploy.runtimes.tensorrt_operators import unsupported
from detlab.models.nms import select
from detlab.models.torchvision_detectors.proposals import survivors


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_cluster_nms_keeps_what_greedy_nms_keeps(dtype):
    centres, sizes = torch.randint(300, 500, (1000, 2)), 2 * torch.randint(100, 200, (1000, 2))
    boxes = box_convert(torch.cat([centres, sizes], 1).float(), "cxcywh", "xyxy")
    expected = set(nms(boxes, -torch.arange(1000.0), 0.7).tolist())
    found = set(survivors(boxes[None].to(dtype), 0.7)[0].nonzero()[:, 0].tolist())
    assert 20 < len(expected) < 200
    assert len(found ^ expected) <= (0 if dtype == torch.float32 else 0.1 * len(expected))


@pytest.fixture(scope="module", params=["faster-rcnn", "retinanet"])
def detector(request, make, calibrate):
    torch.manual_seed(0)
    detector = make(request.param)
    if request.param == "faster-rcnn":
        detector.network.rpn._post_nms_top_n["testing"] = 150
    return calibrate(detector, detector.maps)


def best(output):
    return select(output, 0.0, 0.5, 10, multi_label=True, nms_free=False)


@torch.no_grad()
def test_the_detections_are_torchvisions(detector, monkeypatch):
    network, images = detector.network, torch.rand(1, 3, 160, 256)
    found = best(detector(images))[0]
    monkeypatch.setattr(network.transform, "resize", lambda image, target: (image, target))
    if background := hasattr(network, "rpn"):
        monkeypatch.setattr(network.roi_heads, "score_thresh", 0.0)
    else:
        monkeypatch.setattr(network, "score_thresh", 0.0)
        monkeypatch.setattr(network.backbone.body, "return_layers", {"layer2": "0", "layer3": "1", "layer4": "2"})
    (theirs,) = network(list(images))
    expected = torch.column_stack([theirs["boxes"], theirs["scores"], theirs["labels"] - int(background)])
    np.testing.assert_allclose(found, expected[:10], rtol=1e-4, atol=1e-3)


@torch.no_grad()
def test_the_exported_graph_takes_any_batch_with_operators_that_tensorrt_reads(detector):
    model = trace(detector, np.random.default_rng(0).integers(0, 255, (1, 64, 96, 3), np.uint8), any_batch=True)
    assert unsupported(model) == []
    images = torch.rand(3, 3, 64, 96)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (output,) = session.run(None, {session.get_inputs()[0].name: images.numpy()})
    expected = detector(images)
    assert output.shape == expected.shape
    np.testing.assert_allclose(best(output), best(expected), rtol=1e-3, atol=0.05)
