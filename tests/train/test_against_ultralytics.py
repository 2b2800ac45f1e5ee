"""The assigner, the loss and the update rule, held to Ultralytics' own."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ultralytics.cfg import get_cfg
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.utils.ops import xyxy2xywh
from ultralytics.utils.tal import TaskAlignedAssigner
from ultralytics.utils.torch_utils import ModelEMA

from detlab.train.losses.assigner import Grid, assign, list_pairs


def crowded_scene(seed, grid, images=2, count=60):
    random = np.random.default_rng(seed)
    centres, sides = random.uniform(0, grid.width, (images, count, 2)), random.lognormal(2.5, 0.9, (images, count, 2))
    truth = np.concatenate([centres - sides / 2, centres + sides / 2], 2).clip(0, [grid.width, grid.height] * 2)
    truth[..., 2:] += 1
    truth[:, :10] = (truth[:, :10] / 4).round() * 4 + [0, 0, 4, 4]  # Edges that pass exactly through anchors.
    points = grid.anchors[:, :2]
    reach = random.uniform(1, 25, (images, len(points), 4))
    predicted = np.concatenate([points - reach[..., :2], points + reach[..., 2:]], 2)
    scores = random.uniform(0.001, 1, (images, len(points), 3))
    floats = (torch.tensor(values, dtype=torch.float32) for values in (truth, predicted, scores))
    return *floats, torch.tensor(random.integers(3, size=(images, count)))


@pytest.mark.parametrize("strides", [(8, 16, 32), (4, 8, 16, 32), (4, 16, 32)])
@pytest.mark.parametrize(("picks", "single"), [(10, False), (7, True)])
@pytest.mark.parametrize("seed", range(3))
def test_assignments_equal_the_dense_assigners(seed, picks, single, strides):
    grid = Grid(strides, 160, 128)
    truth, predicted, scores, classes = crowded_scene(seed, grid)
    dense = TaskAlignedAssigner(picks, 3, 0.5, 6.0, list(strides), topk2=1 if single else None)
    points = torch.from_numpy(grid.anchors[:, :2])
    _, _, targets, _, owners = dense(scores, predicted, points, classes[..., None], truth, torch.ones(2, 60, 1))

    pairs = list_pairs(grid, truth.flatten(0, 1).numpy(), np.repeat([0, 1], 60))
    pair_scores = scores.flatten(0, 1)[pairs.anchor, classes.flatten()[pairs.box]]
    anchor_count = 2 * len(points)
    ours = assign(
        pairs, truth.flatten(0, 1), pair_scores, predicted.flatten(0, 1)[pairs.anchor], anchor_count, picks, single
    )

    expected = targets.sum(2).flatten()
    assert (expected > 0).sum() > 50
    torch.testing.assert_close(torch.zeros(anchor_count).index_add(0, ours.anchor, ours.quality), expected)
    taught = ours.quality > 0
    assert torch.equal(ours.box[taught] % 60, owners.flatten()[ours.anchor[taught]])


def test_a_full_batch_of_900_boxes_an_image_lists_under_a_thousandth_of_the_dense_cells():
    grid = Grid((4, 8, 16, 32), 640, 640)
    corners = np.random.default_rng(0).uniform(0, 620, (16 * 900, 2)).astype(np.float32)
    pairs = list_pairs(grid, np.hstack([corners, corners + 16]), np.repeat(np.arange(16), 900))
    assert 16 * 900 * 16 <= len(pairs.box) < 16 * 900 * len(grid.anchors) / 1000


def stock_batch(trainer, batch):
    images = torch.arange(len(batch.counts)).repeat_interleave(torch.tensor(batch.counts))
    boxes = xyxy2xywh(batch.boxes) / trainer.settings.window
    return {"img": trainer.objective.images(batch), "batch_idx": images, "cls": batch.classes, "bboxes": boxes}


def stock_model(trainer):
    network = copy.deepcopy(trainer.objective.detector.network)
    network.args = get_cfg()
    network.zero_grad()
    return network


@pytest.mark.parametrize("model", ["yolo11n", "yolov8n-p2", "yolov10n", "yolo26n"])
def test_loss_and_gradients_equal_ultralytics_on_real_images(make_trainer, visdrone, model):
    trainer = make_trainer(model, data=visdrone, image_size=256, batch=2, precision="fp32")
    batch = next(trainer.loader.epoch(0))
    batch.background.fill_(1)  # Ultralytics knows no ignored regions.
    stock = stock_model(trainer)

    expected, _ = stock(stock_batch(trainer, batch))
    expected.sum().backward()
    terms = torch.stack(list(trainer.objective(batch).values())) * 2
    terms.sum().backward()

    assert expected.min() > 0
    torch.testing.assert_close(terms, expected, rtol=1e-4, atol=1e-6)
    ours, theirs = (
        torch.cat([value.grad.flatten() for value in network.parameters() if value.requires_grad])
        for network in (trainer.objective.detector.network, stock)
    )
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_updates_and_moving_average_equal_ultralytics(make_trainer, name):
    trainer = make_trainer("yolo11n", optimizer=name.lower(), warmup_epochs=0, weight_decay=0.05, precision="fp32")
    stock = stock_model(trainer)
    peer = SimpleNamespace(model=stock, ema=ModelEMA(stock), device=torch.device("cpu"))
    peer.scaler = torch.amp.GradScaler("cpu", enabled=False)
    peer.optimizer = BaseTrainer.build_optimizer(peer, stock, name, lr=0.01, momentum=0.937, decay=0.05)
    network = trainer.objective.detector.network
    for step in range(3):
        for own, other in zip(network.parameters(), stock.parameters(), strict=True):
            if own.requires_grad:
                other.grad = own.grad.normal_().clone()
        trainer.optimizer.update(step)
        BaseTrainer.optimizer_step(peer)
    torch.testing.assert_close(network.state_dict(), stock.state_dict(), rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(trainer.model.network.state_dict(), peer.ema.ema.state_dict(), rtol=1e-4, atol=1e-6)
