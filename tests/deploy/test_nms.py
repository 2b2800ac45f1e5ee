import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms, box_convert, nms

from detlab.models.nms import select, suppress


def crowded(seed, candidates=1500, classes=3):
    random = np.random.default_rng(seed)
    centres, sizes = random.uniform(-5, 60, (2, candidates)), random.uniform(20, 30, (2, candidates))
    scores = random.permutation(classes * candidates).reshape(classes, -1) / (classes * candidates)
    return np.vstack([centres, sizes, scores]).astype(np.float32)


@pytest.mark.parametrize("multi_label", [True, False])
@pytest.mark.parametrize(("confidence", "iou", "limit"), [(0.001, 0.7, 500), (0.001, 0.2, 40), (0.9, 0.5, 5000)])
def test_boxes_are_those_of_torchvision_run_on_every_candidate(multi_label, confidence, iou, limit):
    output = torch.from_numpy(crowded(limit))
    best = output[4:] == output[4:].amax(0)
    labels, columns = torch.nonzero((output[4:] > confidence) & (best | multi_label)).T
    boxes, scores = box_convert(output[:4, columns].T, "cxcywh", "xyxy"), output[4 + labels, columns]
    kept = batched_nms(boxes.double() + 100, scores.double(), labels, iou)[:limit]
    expected = torch.column_stack([boxes, scores, labels])[kept]
    for given in (output[None], output[None].numpy()):
        (found,) = select(given, confidence, iou, limit, multi_label, nms_free=False)
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_model_without_nms_keeps_its_overlapping_boxes():
    output = np.array([[[10, 10], [10, 10], [4, 4], [4, 4], [0.5, 0.75]]], np.float32)
    assert select(output, 0.25, 0.7, 9, False, nms_free=True)[0].tolist() == [
        [8, 8, 12, 12, 0.75, 0],
        [8, 8, 12, 12, 0.5, 0],
    ]
    assert len(select(output, 0.25, 0.7, 9, False, nms_free=False)[0]) == 1


def test_an_image_with_nothing_confident_has_no_rows():
    assert [found.shape for found in select(torch.zeros(2, 6, 10), 0.001, 0.7, 9, True, False)] == [(0, 6), (0, 6)]


def test_the_many_boxes_of_a_sliced_frame_are_merged_as_torchvision_merges_them():
    random, count, iou = np.random.default_rng(0), 13_000, 0.2
    corners, sizes = random.uniform(0, 900, (count, 2)), np.exp(random.uniform(2, 5, (count, 2)))
    boxes = np.column_stack([corners, corners + sizes, random.permutation(count) / count, np.zeros(count)]).astype("f4")
    kept = nms(torch.from_numpy(boxes[:, :4]).double(), torch.from_numpy(boxes[:, 4]).double(), iou)
    assert len(kept) < count
    np.testing.assert_array_equal(suppress(boxes, iou, count), boxes[kept])
