import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ultralytics.utils.metrics import bbox_iou

from detlab.study.built_in_parts import BOX_LOSSES
from detlab.study.model import ModelSettings
from detlab.train.parts import box_loss


def loss(name, predicted, truth, **settings):
    boxes = (box if torch.is_tensor(box) else torch.tensor([box], dtype=torch.float) for box in (predicted, truth))
    return box_loss(ModelSettings(model="yolo11n", loss=name, **settings))(*boxes)


# The truth is 8×4 about (4, 2) and the prediction 4×6 about (5, 4), so hh = 2/3 and ww = 4/3.
# They share 4×3 of a union of 44, inside a hull of 8×7. At half size they share 2×0.5 of a union of 13.
TRUTH, PREDICTED = [0, 0, 8, 4], [3, 1, 7, 7]
IOU = 12 / 44
V = 4 / math.pi**2 * (math.atan(2) - math.atan(4 / 6)) ** 2
PENALTY = 5 / 113 + V * V / (1 - IOU + V)
SHAPED_OFFSET = 2 / 3 * 1 + 4 / 3 * 4
OMEGA = (1 - math.exp(-2 / 3 * 4 / 8)) ** 4 + (1 - math.exp(-4 / 3 * 2 / 6)) ** 4
SHAPE_IOU = 1 - IOU + SHAPED_OFFSET / 113 + OMEGA / 2


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("ciou", {}, 1 - IOU + PENALTY),
        ("inner-ciou", {"inner_ratio": 0.5}, 1 - 1 / 13 + PENALTY),
        ("shape-iou-dot", {}, 0.7 * SHAPE_IOU + 0.3 * (1 - math.exp(-math.sqrt(5) / 12.8))),
        ("shape-nwd", {"nwd_constant": 15.3}, 1 - math.exp(-math.sqrt(SHAPED_OFFSET + 20 / 4) / 15.3)),
        ("shape-nwd-printed", {"nwd_constant": 3}, 1 - math.exp(-(SHAPED_OFFSET / 9 + 20 / 8) / 3)),
    ],
)
def test_a_loss_equals_its_equation(name, settings, expected):
    assert loss(name, PREDICTED, TRUTH, **settings).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "moved", "widened"), [("shape-nwd", 0.608, 0.177), ("shape-nwd-printed", 5.33e-6, 0.01036)]
)
def test_shape_nwd_as_printed_is_all_but_blind_to_position(name, moved, widened):
    assert loss(name, [12, 0, 24, 12], [0, 0, 12, 12]).item() == pytest.approx(moved, rel=3e-3)
    assert loss(name, [-2.5, 0, 14.5, 12], [0, 0, 12, 12]).item() == pytest.approx(widened, rel=3e-3)


def test_ciou_and_its_gradient_are_ultralytics():
    corners, sizes = 30 * torch.rand(2, 500, 2), 1 + 40 * torch.rand(2, 500, 2)
    predicted, truth = torch.cat([corners, corners + sizes], 2)
    predicted = predicted.clone().requires_grad_()
    ours, theirs = loss("ciou", predicted, truth), 1 - bbox_iou(predicted, truth, xywh=False, CIoU=True)[:, 0]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), predicted) for each in (ours, theirs)))


places = st.sampled_from([0, 0.001, 0.3, 17, 640, 4000])
sides = st.sampled_from([0, 1e-4, 0.011, 0.5, 12, 4000])
boxes = st.builds(lambda x, y, w, h: [x, y, x + w, y + h], places, places, sides, sides)


@pytest.mark.parametrize("name", BOX_LOSSES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@given(st.lists(st.tuples(boxes, boxes), min_size=1, max_size=4))
def test_a_loss_is_zero_for_identical_boxes_and_finite_for_any(name, dtype, pairs):
    predicted, truth = torch.tensor(pairs, dtype=dtype).unbind(1)
    assert (loss(name, truth, truth) == 0).all()
    for boxes in (predicted.clone().requires_grad_(), truth.clone().requires_grad_()):
        value = loss(name, boxes, truth)
        value.sum().backward()
        assert value.isfinite().all() and (value >= 0).all()
        assert boxes.grad.isfinite().all()


@pytest.mark.parametrize("name", BOX_LOSSES)
def test_no_boxes_give_no_losses(name):
    assert loss(name, torch.zeros(0, 4), torch.zeros(0, 4)).shape == (0,)
