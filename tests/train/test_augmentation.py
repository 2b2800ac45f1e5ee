import cv2
import numpy as np
import pytest
import torch

from detlab.errors import InputError
from detlab.study.schema import Run, Study
from detlab.study.train import TrainSettings
from detlab.train.augment.copy_paste import copy_paste
from detlab.train.augment.rotate import rotate
from detlab.train.augment.sample import Sample
from detlab.train.augment.steps import try_steps

PLUGIN = """
import detlab, numpy as np, torch

@detlab.register_augmentation("stamp")
def stamp(sample, random, value=1):
    sample.image[0, :2] = value
    sample.image[1, 0] = random.integers(256)
    return sample

@detlab.register_augmentation("double")
def double(sample, random):
    image = sample.image.copy()
    image[0, 0] *= 2
    return sample._replace(image=image)

@detlab.register_augmentation("threads")
def threads(sample, random):
    sample.image.fill(torch.get_num_threads())
    return sample

detlab.register_augmentation("forgets")(lambda sample, random: None)
detlab.register_augmentation("shrinks")(lambda sample, random: sample._replace(image=sample.image[::2]))
detlab.register_augmentation("drops")(lambda sample, random: sample._replace(boxes=sample.boxes[1:]))
detlab.register_augmentation("needs_a_box")(lambda sample, random: sample.select([0]))
detlab.register_augmentation("unseeded")(lambda sample, random: sample._replace(boxes=sample.boxes + np.random.rand()))
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "steps.py"
    path.write_text(PLUGIN)
    return path


def sample_of(boxes, ignored=(), fill=0):
    rows = np.arange(len(boxes))
    return Sample(np.full((128, 128, 3), fill, np.uint8), np.array(boxes, float), rows, np.isin(rows, ignored))


@pytest.mark.parametrize("seed", range(6))
def test_a_rotated_box_is_tight_around_an_ellipse_and_an_ignored_region_stays_covered(seed):
    sample = sample_of([[30, 30, 91, 51], [60, 80, 100, 96]], ignored=[1])
    cv2.ellipse(sample.image, (60, 40), (30, 10), 0, 0, 360, (255, 0, 0), -1)
    sample.image[80:96, 60:100, 1] = 255
    turned = rotate(sample, np.random.default_rng(seed))
    assert not np.allclose(turned.boxes, sample.boxes, atol=2)
    for channel, box in enumerate(turned.boxes):
        y, x = np.nonzero(turned.image[..., channel] > 127)
        np.testing.assert_allclose(box, [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1.3)


def test_only_whole_objects_are_pasted_and_they_cover_no_other_box():
    source = sample_of([[0, 0, 9, 9], [5, 5, 20, 20], [40, 40, 50, 52], [60, 60, 70, 70], [90, 9, 99, 19]], [3], 9)
    pasted = copy_paste(sample_of([[0, 0, 128, 40]], [0]), np.random.default_rng(0), lambda: source, chance=1)
    assert sorted(pasted.classes[1:]) == [2, 4] and pasted.ignored.tolist() == [True, False, False]
    expected = np.zeros((128, 128), np.uint8)
    for left, top, right, bottom in pasted.boxes[1:].astype(int):
        expected[top:bottom, left:right] += 9
    assert (
        np.array_equal(pasted.image[..., 0], expected) and (expected > 0).sum() == 120 + 90 and not expected[:40].any()
    )


def test_copy_paste_ends_with_the_mosaic(make_trainer):
    recipe = {"mosaic": 0, "close_mosaic": 1}
    loaders = [make_trainer(**recipe, augmentations={"copy_paste": on}).loader for on in (False, {"chance": 1})]
    plain, pasted = ([sum(len(batch.boxes) for batch in each.epoch(epoch)) for epoch in (1, 2)] for each in loaders)
    assert pasted[0] > plain[0] and pasted[1] == plain[1]


def test_a_plugins_steps_run_in_workers_in_its_order_and_leave_the_other_draws(make_trainer, plugin, monkeypatch):
    plain = next(make_trainer(close_mosaic=0).loader.epoch(0))
    steps = {"double": True, "stamp": {"value": 7}, "forgets": False}
    alone = next(make_trainer(plugin=plugin, close_mosaic=0, augmentations=steps).loader.epoch(0))
    monkeypatch.setenv("DETLAB_WORKERS", "2")
    batch = next(make_trainer(plugin=plugin, close_mosaic=0, augmentations=steps).loader.epoch(0))
    assert batch.pixels[:, 0, :2, 0].tolist() == [[14, 7]] * 4 and len(batch.pixels[:, 1, 0].unique()) > 1
    assert torch.equal(batch.pixels, alone.pixels) and torch.equal(batch.pixels[:, 2:], plain.pixels[:, 2:])
    assert torch.equal(batch.colour_changes, plain.colour_changes) and torch.equal(batch.boxes, plain.boxes)


def test_a_step_in_a_worker_never_meets_the_trainers_thread_pool(make_trainer, plugin, monkeypatch):
    monkeypatch.setenv("DETLAB_WORKERS", "1")
    loader, before = make_trainer(plugin=plugin, augmentations={"threads": True}).loader, torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert (next(loader.epoch(0)).pixels == 1).all()
    finally:
        torch.set_num_threads(before)


def test_a_run_that_sets_one_step_keeps_the_studys_others():
    shared = {"seeds": [0], "teachers": {}, "students": {}, "targets": {}}
    own = {"model": "yolo11n", "train": {"augmentations": {"rotate90": False}}}
    study = Study(**shared, train={"augmentations": {"rotate90": True, "copy_paste": True}}, runs={"upright": own})
    assert study.runs["upright"].train.augmentations == {"copy_paste": {}}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"stamps": True}, "no step 'stamps'. Did you mean 'stamp'"),
        ({"stamp": {"valeu": 1}}, "no option 'valeu'"),
        ({"forgets": True}, "Return the sample"),
        ({"shrinks": True}, r"must stay \(64, 64, 3\)"),
        ({"drops": True}, r"must be \(n, 4\), \(n,\) and \(n,\)"),
        ({"needs_a_box": True}, r"needs_a_box \(steps.py:\d+\): IndexError"),
        ({"unseeded": True}, "different samples for the same seed"),
        ({"rotate": {"degrees": 400}}, "from 0 to 180"),
        ({"copy_paste": {"chance": 50}}, "from 0 to 1"),
    ],
)
def test_a_faulty_step_is_named_before_anything_trains(plugin, steps, message):
    with pytest.raises(InputError, match=message):
        try_steps(Run(model="yolo11n", plugin=str(plugin), train={"image_size": 64, "augmentations": steps}), None)


def test_sound_steps_pass_their_trial(plugin):
    steps = dict.fromkeys(["rotate", "rotate90", "copy_paste", "stamp"], True)
    assert (
        try_steps(Run(model="yolo11n", plugin=str(plugin), train={"image_size": 64, "augmentations": steps}), None)
        is None
    )


def test_a_step_that_is_off_is_no_change_to_a_run():
    assert TrainSettings(augmentations={"rotate": False}, freeze=0) == TrainSettings()
