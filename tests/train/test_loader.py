import colorsys
import multiprocessing
import os
import signal
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from detlab.data.cache import ImageCache
from detlab.data.images import GREY
from detlab.errors import InputError
from detlab.train.augment.colour import recolour
from detlab.train.augment.sample import Sample, blank_ignored
from detlab.train.loader_workers import LABEL_BYTES, Workers


def test_colour_changes_equal_the_standard_librarys_hsv():
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(4, 1, 50, 3), dtype=np.uint8)
    pixels[:, 0, :4] = [(0, 0, 0), (255, 255, 255), (9, 9, 9), (200, 200, 3)]
    changes = [(0, 1, 1), (0.015, 1.7, 0.6), (-0.3, 0.3, 1.4), (0.9, 1.2, 1.1)]
    expected = [
        colorsys.hsv_to_rgb((h + turn) % 1, min(s * saturate, 1), min(v * brighten, 1))
        for image, (turn, saturate, brighten) in zip(pixels, changes, strict=True)
        for h, s, v in (colorsys.rgb_to_hsv(*pixel) for pixel in image[0] / 255)
    ]
    found = recolour(torch.from_numpy(pixels), torch.tensor(changes))
    np.testing.assert_allclose(found.reshape(-1, 3), expected, atol=1e-5)


@pytest.fixture(scope="module")
def white_boxes(tmp_path_factory, hashed):
    """Black frames, each with a white object and a blue ignored region."""
    folder = tmp_path_factory.mktemp("boxes")
    for split, count in (("train", 8), ("val", 1)):
        for part in ("images", "annotations"):
            (folder / split / part).mkdir(parents=True)
        for index in range(count):
            image = np.zeros((144, 256, 3), np.uint8)
            left, top = 20 + 20 * index, 10 + 4 * index
            image[top : top + 40, left : left + 56] = 255
            image[96:136, 30:200] = (255, 0, 0)
            cv2.imwrite(str(folder / split / f"images/{split}{index}.png"), image)
            rows = f"{left},{top},56,40,1,4,0,0\n30,96,170,40,0,0,0,0\n"
            (folder / split / f"annotations/{split}{index}.txt").write_text(rows)
    return hashed(folder)


@pytest.mark.parametrize(
    "recipe",
    [
        {"close_mosaic": 0},
        {"mosaic": 0},
        {"close_mosaic": 0, "crop": 64},
        {"crop": 64},
        {"close_mosaic": 0, "mosaic": 0, "augmentations": {"rotate90": True, "copy_paste": {"chance": 1}}},
    ],
)
def test_boxes_stay_on_their_objects(make_trainer, white_boxes, recipe):
    loader = make_trainer(data=white_boxes, image_size=128, flip_vertical=0.5, **recipe).loader
    seen = 0
    for batch in (batch for epoch in range(3) for batch in loader.epoch(epoch)):
        for pixels, boxes in zip(batch.pixels, batch.boxes.split(batch.counts), strict=True):
            white = (pixels > 127).all(2)
            for box in boxes:
                left, top, right, bottom = box.round().int().tolist()
                assert white[top + 1 : bottom - 1, left + 1 : right - 1].all()
                near = white[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1].sum()
                assert abs(near - (box[2:] - box[:2]).prod()) <= (box[2:] - box[:2]).sum() * 1.2
                seen += 1
    assert seen > 8


def test_ignored_regions_are_not_taught_as_background(make_trainer, white_boxes):
    trainer = make_trainer(data=white_boxes, image_size=128, close_mosaic=0, precision="fp32")
    batch = next(trainer.loader.epoch(0))
    x, y = trainer.objective.grid.anchors[:, :2].astype(int).T
    blue = (batch.pixels[:, y, x] == torch.tensor([0, 0, 255])).all(2).flatten()
    black = (batch.pixels[:, y, x] == 0).all(2).flatten()
    assert blue.sum() > 20
    assert not batch.background[blue].any() and batch.background[black].all()
    everywhere = batch._replace(background=torch.ones_like(batch.background))
    assert trainer.objective(batch)["cls"] < trainer.objective(everywhere)["cls"]


def test_blanking_spares_the_objects_in_an_ignored_region():
    canvas = np.zeros((8, 8, 3), np.uint8)
    blank_ignored(Sample(canvas, np.array([[2.0, 2, 4, 4], [0, 0, 6, 6]]), np.array([0, -1]), np.array([False, True])))
    assert (canvas[..., 0] == GREY).sum() == 36 - 4 and not canvas[2:4, 2:4].any()


def pixels_of(trainer):
    return torch.cat([batch.pixels for batch in trainer.loader.epoch(0)])


def test_a_seed_fixes_the_samples_whatever_the_model_or_micro_batch(make_trainer):
    recipe = {"close_mosaic": 0, "mixup": 0.5}
    first = pixels_of(make_trainer(**recipe))
    assert torch.equal(first, pixels_of(make_trainer("yolov8n-p2", micro_batch=2, **recipe)))
    assert not (first == pixels_of(make_trainer(seed=1, **recipe))).flatten(1).all(1).any()


@pytest.mark.parametrize(
    ("recipe", "checksums"),
    [
        ({}, [2659392293, 488680947, 2047803366]),
        ({"crop": 128, "mixup": 0.5, "flip_vertical": 0.5, "mosaic": 0.5}, [4231123063, 1621012392, 2802966983]),
    ],
)
def test_the_samples_are_those_of_the_first_release(make_trainer, visdrone, recipe, checksums):
    """The checksums are from detlab 0.1.0's loader."""
    batch = next(make_trainer(data=visdrone, image_size=320, close_mosaic=0, **recipe).loader.epoch(1))
    assert [
        zlib.crc32(each.numpy().tobytes()) for each in (batch.pixels, batch.boxes, batch.colour_changes)
    ] == checksums


def test_workers_give_the_same_batches_even_if_all_are_kept(make_trainer, monkeypatch):
    def leaves(workers):
        monkeypatch.setenv("DETLAB_WORKERS", workers)
        loader = make_trainer(close_mosaic=0, batch=1, mixup=0.5).loader
        next(loader.epoch(2))  # An epoch that is left unfinished must not write into later ones.
        found = tree_leaves([*loader.epoch(0), *loader.epoch(1)])
        loader.close()
        return found

    torch.testing.assert_close(leaves("2"), leaves("0"), rtol=0, atol=0)


def test_workers_are_other_processes_that_use_their_memory_again():
    def work(value, pixels):
        pixels[:] = value
        return pixels, np.full(LABEL_BYTES + 1 if value == 7 else 5, value, np.uint8), os.getpid()

    workers, addresses = Workers(work, 2, 3), set()
    for value, (pixels, labels, process) in enumerate(workers.map(range(40))):
        assert pixels.tolist() == [value] * 3 and (labels == value).all() and process != os.getpid()
        addresses.add(pixels.ctypes.data)
    workers.close()
    assert len(addresses) <= 7


def test_a_killed_worker_is_named_and_nothing_hangs():
    with pytest.raises(InputError, match="Lower DETLAB_WORKERS"):
        list(Workers(lambda *_: os.kill(os.getpid(), signal.SIGKILL), 1, 1).map(range(3)))


def test_workers_end_with_a_training(make_trainer, monkeypatch, tmp_path):
    monkeypatch.setenv("DETLAB_WORKERS", "2")
    others, trainer = set(multiprocessing.active_children()), make_trainer(epochs=1)
    for _ in trainer.train(tmp_path):
        assert len(set(multiprocessing.active_children()) - others) == 2
    assert set(multiprocessing.active_children()) <= others


def test_workers_end_with_a_killed_parent():
    program = (
        "import os; from detlab.train.loader_workers import Workers; workers = Workers(lambda *_: 1, 2, 1); "
        "print(sum(workers.map(range(4))), flush=True); os.kill(os.getpid(), 9)"
    )
    # The workers have the pipe open too, so it ends only when they do.
    assert subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, timeout=60).stdout == b"4\n"


def test_a_truncated_cache_entry_is_decoded_again(scenes):
    dataset, folder = scenes
    cache = ImageCache(dataset.splits["train"], folder, (96, 96))
    whole = cache[0]
    (entry,) = (path for path in cache.folder.rglob("*") if path.name == cache.split.digests[0])
    entry.write_bytes(entry.read_bytes()[:1000])
    assert np.array_equal(cache[0], whole) and entry.stat().st_size == whole.size


def test_an_image_edited_since_curation_is_refused(tmp_path, scenes):
    split = scenes[0].splits["train"]
    (tmp_path / split.files[0]).parent.mkdir(parents=True)
    (tmp_path / split.files[0]).write_bytes((scenes[1] / split.files[1]).read_bytes())
    with pytest.raises(InputError, match="has changed since it was curated"):
        ImageCache(split, tmp_path, (160, 160))[0]
