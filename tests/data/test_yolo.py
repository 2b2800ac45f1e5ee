"""YOLO's long rows, and the places that a data.yaml names."""

import json
import shutil

import numpy as np
import pytest

from detlab.data.formats import read_dataset
from detlab.data.formats.folder import ReadOptions
from detlab.data.formats.visdrone import CLASSES
from detlab.errors import InputError
from detlab.stages import curate, fetch

BOXES = [(10, 20, 30, 16, 3), (70, 40, 40, 30, 1), (4, 4, 20, 60, 0)]


def with_rows(made, *files):
    root = made.write("yolo", {"train": {str(index): [] for index in range(len(files))}})
    for index, rows in enumerate(files):
        (root / f"train/labels/{index}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return root


def box_rows(made):
    return [line.split() for line in made.yolo_text(BOXES).splitlines()]


def keypoints(row, count, *visibility):
    centre, size = np.array(row[1:3], float), np.array(row[3:5], float)
    points = centre + size * np.random.default_rng(count).uniform(-0.5, 0.5, (count, 2))
    return [value for point in points.round(4).tolist() for value in (*point, *visibility)]


EXTRAS = {
    "confidence": lambda row: [0.87],
    "confidence and track": lambda row: [0.87, 1],
    "confidence and a late track": lambda row: [0.87, 412],
    "track and confidence": lambda row: [1, 0.87],
    "two scores": lambda row: [0.87, 0.4],
    "four flags": lambda row: [0, 1, 0, 0],
    "2 keypoints with visibility": lambda row: keypoints(row, 2, 2),
    "4 keypoints, all hidden": lambda row: keypoints(row, 4, 1),
    "6 predicted keypoints": lambda row: keypoints(row, 6, 0.93),
    "17 keypoints with visibility": lambda row: keypoints(row, 17, 2),
    "5 keypoints": lambda row: keypoints(row, 5),
}


@pytest.mark.parametrize("extra", EXTRAS)
def test_extra_columns_are_named_and_never_give_another_box(made, extra):
    root = with_rows(made, [row + EXTRAS[extra](row) for row in box_rows(made)], box_rows(made))
    reading = read_dataset(root)
    assert reading.problems and all(p.broken and "extra columns" in p.message for p in reading.problems)
    assert made.plain(reading.dataset)["train"] == {"0": [], "1": BOXES}
    reading = read_dataset(root, options=ReadOptions("ignore"))
    assert (reading.problems, made.plain(reading.dataset)["train"]) == ([], {"0": BOXES, "1": BOXES})


def test_a_trackers_file_among_polygons_and_a_tracked_polygon_are_named(made):
    polygons = [[0, 0.5, 0.5, 0.6, 0.5, 0.6, 0.7], [0, 0.5, 0.5, 0.6, 0.5, 0.6, 0.7, 0.5, 0.7]]
    (problem,) = read_dataset(with_rows(made, polygons, [[*box_rows(made)[0], 0.87, 1]])).problems
    assert (problem.file, problem.line) == ("train/labels/1.txt", 1)
    (problem,) = read_dataset(with_rows(made, [[*row, 0.87, 1] for row in polygons], [])).problems
    assert "a confidence and a track id" in problem.message


def test_real_polygons_and_oriented_boxes_are_read_without_a_setting(made, samples):
    document = json.loads((samples / "coco/annotations/instances_val2017.json").read_bytes())
    sizes = {image["id"]: (image["width"], image["height"]) for image in document["images"]}
    files = {id: [] for id in sizes}
    for box in (box for box in document["annotations"] if not box["iscrowd"]):
        points = np.reshape(box["segmentation"][0], (-1, 2)) / sizes[box["image_id"]]
        files[box["image_id"]].append([0, *points.round(6).ravel()])
    reading = read_dataset(with_rows(made, *files.values()))
    assert (reading.problems, len(reading.dataset.splits["train"].boxes)) == ([], 583)
    shutil.rmtree(made.folder)
    reading = read_dataset(with_rows(made, [[0, 0.5, 0.25, 0.75, 0.5, 0.5, 0.75, 0.25, 0.5]]))
    assert (reading.problems, made.plain(reading.dataset)["train"]) == ([], {"0": [(30, 20, 60, 40, 0)]})


def test_triangles_are_read_once_the_study_says_so(made):
    root = with_rows(made, [[0, 0.5, 0.5, 0.25, 0.25, 0.75, 0.25]])
    assert read_dataset(root).problems
    assert made.plain(read_dataset(root, options=ReadOptions("polygon")).dataset)["train"]["0"] == [(30, 20, 60, 20, 0)]


DESCRIPTIONS = {
    "an absolute path": "path: {root}\ntrain: train/images\nval: val/images",
    "a relative path": "path: ../yolo\ntrain: train/images\nval: val/images\ntest: test/images",
    "absolute places": "train: {root}/train/images/\nval: [{root}/val/images]",
    "single images": "path: {root}/train/images\ntrain: [a.jpg, b.jpg, c.jpg]\nval: ../../val/images/d.jpg",
    "a list of absolute paths": "train: images.txt\nval: {root}/val/images",
}


@pytest.mark.parametrize("keep_copy", [False, True])
@pytest.mark.parametrize("form", DESCRIPTIONS)
def test_a_description_may_lie_apart_from_its_images(made, lab, study_of, form, keep_copy):
    root, description = made.write("yolo"), made.folder / "configs/birds.yaml"
    made.text(description, f"{DESCRIPTIONS[form].format(root=root)}\nnames: {CLASSES}\n")
    made.text(description.with_name("images.txt"), "".join(f"{path}\n" for path in root.glob("train/images/*")))
    made.image(made.folder / "holiday/x.jpg")
    for path in (description, description.parent):
        reading = read_dataset(path)
        assert (made.plain(reading.dataset), reading.unused) == (made.truth, [])
    study = study_of(description, keep_copy=keep_copy)
    fetch.check(lab, study)
    fetch.run(lab, study)
    if keep_copy:
        root.rename(root.with_name("gone"))
    dataset = curate.preview(lab, study)
    assert made.plain(dataset) == made.truth
    assert all((lab.images(study.data) / file).is_file() for file in dataset.splits["train"].files)


@pytest.mark.parametrize("path", ["C:\\Users\\me\\yolo", "/content/drive/yolo", "../datasets/yolo", "~/nowhere/yolo"])
def test_another_machines_path_is_found_by_its_ending(made, path):
    made.write("yolo").joinpath("data.yaml").unlink()
    made.text(made.folder / "data.yaml", f"path: {path}\ntrain: train\\images\nval: val/images\nnames: {CLASSES}\n")
    assert made.plain(read_dataset(made.folder).dataset) == made.truth


def test_a_copied_dataset_is_read_and_not_the_original_that_it_names(made, tmp_path):
    root = made.write("yolo")
    made.text(root / "data.yaml", f"path: {root}\n" + (root / "data.yaml").read_text())
    copy = shutil.copytree(root, tmp_path / "copy")
    (root / "val/labels/d.txt").write_text("")
    assert made.plain(read_dataset(copy).dataset) == made.truth


def test_a_description_may_lie_in_the_lab_and_its_images_may_be_absent(made, lab, study_of):
    root = made.write("yolo").rename(lab.root / "birds")
    made.text(lab.root / "birds.yaml", "path: birds\n" + (root / "data.yaml").read_text())
    study = study_of("birds.yaml")
    fetch.check(lab, study)
    fetch.run(lab, study)
    assert made.plain(curate.preview(lab, study)) == made.truth
    shutil.rmtree(root)
    shutil.rmtree(lab.state)
    fetch.check(lab, study)
    assert not fetch.pending(lab, study) and curate.preview(lab, study) is None


def test_a_class_list_with_other_spellings_is_only_remarked_on(made):
    root = made.write("yolo")
    made.text(root / "train/labels/classes.txt", "\n".join(["Fussgänger", *map(str.upper, CLASSES[1:])]))
    assert [(p.file, p.broken) for p in read_dataset(root).problems] == [("train/labels/classes.txt", False)]


def test_a_broken_file_of_one_format_beside_another_names_both(made):
    root = made.write("yolo")
    made.text(root / "train/_annotations.createml.json", '[{"image": "a.jpg", "annotations": []}]')
    messages = " ".join(problem.message for problem in read_dataset(root).problems if problem.broken)
    assert "Create ML" in messages and "coco (train/_annotations.createml.json), yolo (train/labels/a.txt)" in messages
    assert made.plain(read_dataset(root, "yolo").dataset) == made.truth


def test_a_format_that_cannot_be_read_is_named(made):
    made.image(made.folder / "train/a.jpg")
    made.text(made.folder / "train/_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n")
    with pytest.raises(InputError, match=r"1 \.csv file, such as train/_annotations\.csv: a table, as TensorFlow"):
        read_dataset(made.folder)
