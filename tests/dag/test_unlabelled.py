import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from detlab.data.record import ANY_CLASS, Dataset, Detections
from detlab.data.sources.demo import generate
from detlab.errors import InputError
from detlab.score.pseudo_labels import class_thresholds, pseudo_labels
from detlab.selftest.stock import read_hashed
from detlab.stages.unlabelled import Unlabelled
from detlab.study.data import DataSettings, DemoSettings
from detlab.study.lab import Lab
from tests.released.keep import NET

STUDY = """
data: {source: demo, demo: {train: 16, val: 4, size: 64}, unlabelled: more}
train: {epochs: 1, image_size: 64, batch: 4, nominal_batch: 4, optimizer: muon, lr: 0.02, validate_every: 0}
seeds: [0]
teachers:
  big: {model: net.yaml, train: {epochs: 30, image_size: 96, mosaic: 0}}
runs: {}
students:
  both: {model: net.yaml, teacher: big}
  labelled: {model: net.yaml, teacher: big, distill: {unlabelled: false}}
targets: {}
"""


def scenes(folder, **settings):
    generate(folder, DemoSettings(**settings))
    return [sorted(folder.glob(f"*-{split}/images/*")) for split in ("train", "val")]


def write_video(path, images, repeats):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"FFV1"), 4, Image.open(images[0]).size)
    for image in np.repeat(images, repeats):
        writer.write(cv2.imread(str(image)))
    writer.release()


def test_whatever_could_leak_validation_images_is_left_out(tmp_path):
    train, val = scenes(tmp_path / "data", train=2, val=3)
    fresh, _ = scenes(tmp_path / "other", seed=1, train=9, val=1)
    for part in ("images", "annotations"):
        (file,) = (val[2].parents[1] / part).glob(f"{val[2].stem}.*")
        file.rename(file.with_stem("Harbour_0042"))
    (more := tmp_path / "more").mkdir()
    for name, source in {"exact": val[0], "known": train[0], "new": fresh[0], "twice": fresh[0]}.items():
        shutil.copy(source, more / f"{name}.jpg")
    Image.open(val[1]).save(more / "saved.png")
    shutil.copy(fresh[1], more / "1000000_00007_d_0000099.jpg")  # The flight of the validation scenes.
    write_video(more / "park.avi", fresh[2:5], 4)
    write_video(more / "harbour.avi", fresh[5:7], 4)
    write_video(more / "unnamed.avi", [fresh[7], val[0]], 4)
    unlabelled = Unlabelled(Lab(tmp_path), DataSettings(source="data", unlabelled="more"))
    images, _, left_out = unlabelled.usable(read_hashed(tmp_path / "data"))
    assert images.files == ["0/new.jpg", *(f"0/park.avi/{frame:07}.jpg" for frame in (0, 4, 8))]
    assert {reason.split()[0]: count for reason, count in left_out.items()} == {"copy": 3, "share": 4, "repeat": 2}

    (more / "cut.jpg").write_bytes(fresh[8].read_bytes()[:900])
    with pytest.raises(InputError, match=r"cut\.jpg.*skip_broken"):
        Unlabelled(unlabelled.lab, unlabelled.data).usable(read_hashed(tmp_path / "data"))


def test_sure_boxes_become_objects_and_doubtful_ones_are_ignored(tmp_path):
    scenes(tmp_path, train=1, val=1)
    split = read_hashed(tmp_path).splits["train"]
    boxes, labels = split.boxes[~split.ignored], split.labels[~split.ignored]
    # Every object at 0.8, and the same boxes under a wrong class at 0.4 and at 0.1.
    scores = np.repeat([0.8, 0.4, 0.1], len(boxes))
    found = Detections(np.zeros(len(scores), int), np.tile(boxes, (3, 1)), scores, np.r_[labels, [2] * 2 * len(boxes)])
    thresholds = class_thresholds(split, found, 10)
    assert thresholds == pytest.approx([0.6] * 10)
    made = pseudo_labels(split, found, thresholds)
    assert made.labels.tolist() == [*labels, *[ANY_CLASS] * len(boxes)]
    assert made.ignored.tolist() == [False] * len(boxes) + [True] * len(boxes)


def test_a_teachers_labels_are_cached_and_reach_only_the_students_that_ask_for_them(new_lab, tmp_path):
    lab, (fresh, _) = new_lab(STUDY), scenes(tmp_path, seed=1, train=9, val=1, size=64)
    (lab.root / "net.yaml").write_text(NET.replace("[[[3], 1", "[[[1, 3], 1"))
    assert "more does not exist" in lab("detlab", "plan", status=2).stderr
    (lab.root / "more").mkdir()
    for image in fresh[:8]:
        shutil.copy(image, lab.root / "more")
    assert lab.trained("distill") == {"big-0", "both-0", "labelled-0"}
    (record,) = (lab.root / "runs/labels").glob("*.npz")
    labels = Dataset.load(record).splits["train"]
    assert len(labels) == 8 and not labels.ignored.all()
    seen = [
        len((lab.root / f"runs/models/{run}-0/trained-on.txt").read_text().splitlines()) for run in ("both", "labelled")
    ]
    assert seen == [24, 16] and lab.weights("both-0") != lab.weights("labelled-0")
    origin = json.loads((lab.root / "runs/models/both-0/model.json").read_text())["origin"]
    assert origin["settings"]["distill"]["teacher_size"] == 96

    (lab.root / "more").rename(tmp_path / "unmounted")
    assert lab.repro("distill") == set()
    (tmp_path / "unmounted").rename(lab.root / "more")
    shutil.copy(fresh[8], lab.root / "more")
    assert lab.reasons() == {"distill@both-0": "the unlabelled images that it learns from changed"}
    assert lab.trained("distill") == {"both-0"}
