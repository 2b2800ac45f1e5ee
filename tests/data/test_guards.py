"""What is never deleted, never lost without a word, and never trained on."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from detlab.cli.main import main
from detlab.data.curation.resaved_copies import find_resaved
from detlab.data.curation.signatures import signature
from detlab.data.sources.archives import install
from detlab.data.sources.demo import generate
from detlab.data.sources.official import Archive
from detlab.errors import InputError
from detlab.files import path_digest, value_digest
from detlab.stages import curate, fetch
from detlab.study.data import DemoSettings

TWENTY = {"train": {f"x{n}": [(n, 1, 9, 9, 0)] for n in range(19)}, "val": {"v": [(1, 2, 9, 9, 0)]}}


def unmount(root):
    shutil.rmtree(root)
    (root / "lost+found").mkdir(parents=True)


def test_an_unmounted_drive_leaves_the_labs_copy_alone(made, lab, study_of):
    fetch.run(lab, study := study_of(root := made.write("yolo"), keep_copy=True))
    before = path_digest(lab.fetched)
    unmount(root)
    fetch.run(lab, study)
    assert path_digest(lab.fetched) == before and "is empty" in fetch.absent_source(lab, study)
    made.image(root / "train/images/a.jpg")  # A restore has begun.
    for keep_copy in (True, False):
        with pytest.raises(InputError, match="has lost 3 of 4 images"):
            fetch.run(lab, study_of(root, keep_copy=keep_copy))
    assert path_digest(lab.fetched) == before


def test_an_emptied_folder_stops_the_run_but_not_a_machine_that_never_had_the_images(made, lab, study_of):
    fetch.run(lab, study := study_of(root := made.write("yolo")))
    before = path_digest(lab.fetched)
    unmount(root)
    assert fetch.pending(lab, study)
    with pytest.raises(InputError, match=r"is empty.*--accept-loss"):
        fetch.run(lab, study)
    shutil.rmtree(lab.state)
    fetch.run(lab, study)
    assert path_digest(lab.fetched) == before and str(root) in fetch.absent_source(lab, study)


def test_files_that_the_user_put_or_changed_in_the_lab_are_never_removed(made, lab, study_of):
    fetch.run(lab, study := study_of(root := made.write("yolo"), keep_copy=True))
    own = [lab.fetched / name for name in ("copy/notes.txt", "copy/train/labels/a.txt", "mine/x.txt")]
    for path in own:
        made.text(path, "mine")
    made.text(root / "train/labels/b.txt", "0 0.5 0.5 0.1 0.1")
    before = path_digest(lab.fetched)
    with pytest.raises(InputError, match=r"would overwrite .*copy/train/labels/a\.txt"):
        fetch.run(lab, study)
    assert path_digest(lab.fetched) == before
    fetch.run(lab, study_of(root))
    assert set(lab.fetched.rglob("*.*")) == {*own, lab.fetched / "manifest.json"}


def test_the_demo_and_an_archive_replace_no_file_of_the_users(made, lab, study_of):
    fetch.run(lab, study := study_of("demo", demo={"train": 2, "val": 1}))
    made.image(own := lab.fetched / "scenes/mine.jpg")
    with pytest.raises(InputError, match=r"mine\.jpg is not one of the demo's scenes"):
        fetch.run(lab, study)
    with pytest.raises(InputError, match="which it did not write"):
        install(Archive("a.zip", "scenes", "a.zip", None), lab.fetched, lab.root)
    assert own.is_file()


def dead_link(path):
    path.unlink()
    path.symlink_to("unmounted")


@pytest.mark.parametrize(
    ("pattern", "lose", "cause"),
    [
        ("labels/x{}.txt", Path.unlink, "3 of 21 label files"),
        ("labels/x{}.txt", lambda path: path.write_text(""), "3 of 21 label files"),
        ("images/x{}.jpg", Path.unlink, "3 of 20 images"),
        ("images/x{}.jpg", dead_link, "3 of 20 images"),
    ],
)
def test_losing_over_a_tenth_stops_the_run_until_it_is_accepted(made, lab, study_of, monkeypatch, pattern, lose, cause):
    fetch.run(lab, study := study_of(root := made.write("yolo", TWENTY)))
    for index in range(2):
        lose(root / "train" / pattern.format(index))
    assert fetch.upcoming(lab, study) is not None  # A tenth exactly.
    lose(root / "train" / pattern.format(2))
    for _ in range(2):
        with pytest.raises(InputError, match=f"lost {cause}.*`detlab fetch --accept-loss`"):
            fetch.run(lab, study)
    lab.params.write_text(json.dumps(study.model_dump(mode="json", exclude_unset=True)))
    (lab.root / "dvc.yaml").touch()
    monkeypatch.chdir(lab.root)
    assert (main(["fetch"]), main(["fetch", "--accept-loss"]), fetch.pending(lab, study)) == (2, 0, False)


def test_moving_and_relabelling_are_no_loss(made, lab, study_of):
    fetch.run(lab, study := study_of(root := made.write("yolo", TWENTY)))
    (root / "train/images").rename(root / "train/Images")
    for path in root.glob("train/labels/*"):
        path.write_text("1 0.5 0.5 0.1 0.1\n")
    fetch.run(lab, study)
    assert not fetch.pending(lab, study)


def test_a_manifest_of_the_first_release_still_stands_for_an_absent_folder(lab, study_of, made):
    source = value_digest({"name": value_digest("/mnt/none/birds"), "archives": {}, "keep_copy": False})
    made.text(lab.fetched / "manifest.json", json.dumps({"version": 1, "source": source, "files": {"a.jpg": "1f"}}))
    fetch.check(lab, study := study_of("/mnt/none/birds"))
    assert not fetch.pending(lab, study)
    assert curate.inputs(lab, study).keys() == {"version", "excluded"}


def resaved(root):
    ours, theirs = (
        sorted(str(path.relative_to(root)) for path in root.glob(f"*{side}/**/*.*") if path.suffix != ".txt")
        for side in ("train", "val")
    )
    found = find_resaved(root, ours, theirs, {file: signature(root / file) for file in ours + theirs})
    return {Path(copy).name: Path(original).name for copy, original in found.items()}


COPIES = {
    "q40.jpg": lambda picture, path: picture.save(path, quality=40),
    "q95.jpg": lambda picture, path: picture.save(path, quality=95),
    "lossless.png": Image.Image.save,
    "lossy.webp": Image.Image.save,
    "half.jpg": lambda picture, path: picture.reduce(2).save(path),
    "square.jpg": lambda picture, path: picture.resize((416, 416)).save(path),
    "bilinear.jpg": lambda picture, path: cv2.imwrite(
        path, cv2.resize(np.array(picture)[..., ::-1], None, fx=0.7, fy=0.7)
    ),
}


def test_real_images_saved_again_or_resized_are_found(samples, tmp_path):
    for side in ("train", "val"):
        (tmp_path / side).mkdir()
    expected, photos = {}, sorted((samples / "aquarium/valid/images").iterdir())[::16]
    for index, photo in enumerate(photos):
        shutil.copy(photo, tmp_path / ("val" if index % 2 else "train"))
        for name, save in COPIES.items() if index % 2 else ():
            save(Image.open(photo).convert("RGB"), tmp_path / f"train/{index}-{name}")
            expected[f"{index}-{name}"] = photo.name
    assert resaved(tmp_path) == expected


def test_the_demos_scenes_stay_and_their_copies_do_not(tmp_path):
    generate(tmp_path, DemoSettings())
    expected = {}
    for scene, (name, save) in zip(sorted(tmp_path.glob("*val/images/*")), COPIES.items(), strict=False):
        save(Image.open(scene), tmp_path / "VisDrone2019-DET-train" / name)
        expected[name] = scene.name
    assert resaved(tmp_path) == expected


@pytest.mark.parametrize(
    ("suffix", "noise", "side", "qualities"),
    [("jpg", 2, 0, [90]), ("jpg", 0, 4, [90]), ("png", 0, 3, [0]), ("jpg", 2, 8, [80, 85, 90])],
    ids=["nothing moves", "no noise", "lossless", "cut from a video"],
)
def test_a_fixed_cameras_frames_stay_and_a_copy_of_one_does_not(samples, tmp_path, suffix, noise, side, qualities):
    street = np.array(Image.open(min((samples / "visdrone/VisDrone2019-DET-val/images").iterdir())).resize((480, 270)))
    random = np.random.default_rng(0)
    for index in range(12):
        frame = (street + random.normal(0, noise, (270, 480, 1))).clip(0, 255).astype(np.uint8)
        frame[130 : 130 + side, 200 + 6 * index :][:, :side] = (250, 250, 40)
        path = tmp_path / ("val" if index % 4 == 0 else "train") / f"{index}.{suffix}"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(frame).save(path, quality=qualities[index % len(qualities)])
    Image.open(tmp_path / f"val/4.{suffix}").save(tmp_path / "train/copy.jpg", quality=70)
    found = resaved(tmp_path)
    assert list(found) == ["copy.jpg"] and (found["copy.jpg"] == f"4.{suffix}" or not side)


def test_a_resaved_copy_is_trained_on_only_when_the_study_asks(made, lab, study_of):
    root = made.write("yolo")
    Image.open(root / "val/images/d.jpg").resize((90, 60)).save(root / "train/images/b.jpg")
    assert list(made.plain(curate.preview(lab, study_of(root)))["train"]) == ["a", "c"]
    assert list(made.plain(curate.preview(lab, study_of(root, keep_resaved_copies=True)))["train"]) == ["a", "b", "c"]
    assert not lab.fetched.parent.exists()
