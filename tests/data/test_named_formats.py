"""VOC, CVAT, LabelMe and FiftyOne."""

import json
import shutil

import numpy as np
import pytest

from detlab.data.curation.boxes import count
from detlab.data.curation.inspection import inspect
from detlab.data.formats import read_dataset, read_split
from detlab.data.formats.visdrone import CLASSES
from detlab.errors import InputError
from detlab.stages import curate, fetch

LABELS = {"voc": "train/xml/a.xml", "cvat": "annotations.xml", "labelme": "train/json/a.json"}


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def rows_of(root, image="a"):
    reading = read_dataset(root)
    assert not [problem for problem in reading.problems if problem.broken]
    split = reading.dataset.splits["train"]
    rows = split.rows(split.ids.index(image))
    names = [reading.dataset.classes[label] for label in split.labels[rows]]
    return list(zip(names, split.boxes[rows].tolist(), split.ignored[rows].tolist(), strict=True))


@pytest.mark.parametrize("format", LABELS)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: "\n" + text])
def test_a_dataset_is_read_however_it_was_saved(made, format, saved):
    root = made.write(format)
    made.text(root / LABELS[format], saved((root / LABELS[format]).read_text()))
    found = inspect(root)
    assert (found.problems, found.dataset.format, made.named(found.dataset)) == ([], format, made.truth)


@pytest.mark.parametrize("format", LABELS)
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_off_label_file_is_named_and_not_taken_for_background(made, format, kept):
    path = made.write(format) / LABELS[format]
    path.write_text(path.read_text()[: int(path.stat().st_size * kept)])
    assert [problem.file for problem in read_dataset(made.folder / format).problems if problem.broken] == [
        LABELS[format]
    ]


@pytest.mark.parametrize(
    ("format", "old", "new", "cause"),
    [
        ("voc", "<xmin>10", "<xmin>10,5", "object 1: `xmin` is '10,5'"),
        ("voc", "<name>car", "<name> ", "object 1: it has no class name"),
        ("voc", "<width>120", "<width>240", "is 120×80, but is labelled as 240×80"),
        ("cvat", 'xtl="10"', 'xtl="nan"', "a.jpg, box 1: `xtl` is 'nan'"),
        ("cvat", "</annotations>", '<track id="0" label="car"/></annotations>', "CVAT for images"),
        ("labelme", '"imageWidth": 120', '"imageWidth": 60', "labelled as 60×80"),
    ],
)
def test_a_broken_label_is_named_with_its_cause(made, format, old, new, cause):
    replace_in((root := made.write(format)) / LABELS[format], old, new)
    (problem,) = read_dataset(root).problems
    assert (problem.file, problem.broken) == (LABELS[format], True) and cause in problem.message


def test_classes_that_differ_only_in_spelling_are_remarked_on_and_can_be_joined(made, lab, study_of):
    replace_in((root := made.write("labelme")) / LABELS["labelme"], '"car"', '"Car"')
    assert ["'Car', 'car'" in problem.message for problem in read_dataset(root).problems] == [True]
    assert made.named(curate.preview(lab, study_of(root, class_map={"Car": "car"}))) == made.truth


def test_bccd_has_its_published_counts(samples):
    found = inspect(samples / "bccd", decode=False)
    assert (found.dataset.format, found.dataset.classes) == ("voc", ["Platelets", "RBC", "WBC"])
    counts = [count(split) for split in found.dataset.splits.values()]
    assert ([each.images for each in counts], sum(each.boxes for each in counts)) == ([205, 87, 72], 4_888)
    assert ["no area" in problem.message for problem in found.problems] == [True, True]


def test_voc_keeps_decimals_ignores_difficult_objects_and_skips_parts(made):
    path = made.write("voc") / LABELS["voc"]
    replace_in(path, "<difficult>0", "<difficult>1")
    replace_in(path, "<xmin>50<", "<xmin>49.6<")
    part = "<part><name>wheel</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    replace_in(path, "<bndbox>", f"{part}<bndbox>")
    replace_in(path, "a.jpg", "its-name-before.jpg")
    assert rows_of(made.folder / "voc") == [("car", [10, 20, 30, 15], True), ("pedestrian", [49.6, 5, 7.4, 61], False)]


@pytest.mark.parametrize(
    "lists",
    [{"train": "a b c", "val": "d", "trainval": "a b c d", "car_train": "a"}, {"trainval": "a b c d", "val": "d"}],
)
def test_vocs_image_sets_give_the_splits_and_masks_are_no_images(made, lists):
    root = made.folder / "VOCdevkit/VOC2007"
    for name, rows in (made.truth["train"] | made.truth["val"]).items():
        made.image(root / f"JPEGImages/{name}.jpg")
        made.image(root / f"SegmentationClass/{name}.png")
        made.text(root / f"Annotations/{name}.xml", made.voc_xml("renamed", rows))
    for name, members in lists.items():
        made.text(root / f"ImageSets/Main/{name}.txt", members.replace(" ", "\n"))
    assert made.named(read_dataset(made.folder).dataset) == made.truth
    made.text(root / "ImageSets/Main/val.txt", "d\ngone\n")
    assert [(p.file[-7:], p.line) for p in read_dataset(made.folder).problems if p.broken] == [("val.txt", 2)]


@pytest.mark.parametrize("format", ["voc", "labelme"])
def test_labels_may_lie_beside_their_images_and_splits_may_reuse_names(made, format):
    truth = {"train": made.truth["train"], "val": {"a": made.truth["val"]["d"]}}
    root = made.write(format, truth)
    assert made.named(read_dataset(root).dataset) == truth
    for path in list(root.glob("*/*/*")):
        path.rename(path.parents[1] / path.name)
    next(path for path in root.glob("train/b.*") if path.suffix != ".jpg").unlink()
    reading = read_dataset(root)
    assert (made.named(reading.dataset), [(p.file, p.broken) for p in reading.problems]) == (
        truth,
        [("train/b.jpg", False)],
    )


def test_cvats_shapes_become_their_enclosing_boxes(made):
    root = made.write("cvat", {"train": {"a": []}})
    shapes = """<box label="car" xtl="16" ytl="12" xbr="64" ybr="36" rotation="90.00"/>
        <polygon label="van" points="10.5,10;30,12;20,40.25"/>
        <ellipse label="bus" cx="50" cy="40" rx="20" ry="5" rotation="270"/>
        <mask label="car" rle="0, 4" left="3" top="4" width="2" height="2"/><tag label="night"/></image>"""
    replace_in(root / "annotations.xml", "</image>", shapes)
    boxes = [[28, 0, 24, 48], [10.5, 10, 19.5, 30.25], [45, 20, 10, 40], [3, 4, 2, 2]]
    assert [row[1] for row in rows_of(root)] == boxes
    assert read_dataset(root).dataset.classes == CLASSES


def test_labelmes_circles_and_grouped_polygons_become_boxes(made):
    root = made.write("labelme", {"train": {"a": []}})
    shapes = [
        {"label": "car", "points": [[1, 1], [5, 1], [3, 6]], "group_id": 7, "shape_type": "polygon"},
        {"label": "bus", "points": [[50, 40], [53, 44]], "shape_type": "circle"},
        {"label": "car", "points": [[20, 2], [30, 2], [25, 9]], "group_id": 7, "shape_type": "polygon"},
        {"label": "nose", "points": [[9, 9]], "shape_type": "point"},
    ]
    made.text(root / LABELS["labelme"], json.dumps(made.labelme_json("a", []) | {"shapes": shapes}))
    assert rows_of(root) == [("car", [1, 1, 29, 8], False), ("bus", [45, 35, 10, 10], False)]


def test_cocos_ignore_counts_in_a_validation_split_that_detlab_made(made, lab, study_of):
    root = made.write("coco", {"train": {f"x{n}": [(1, 1, 9, 9, 0), (20, 1, 9, 9, 0)] for n in range(12)}})
    document = json.loads((root / "instances_train.json").read_text())
    for box in document["annotations"][::2]:
        box["ignore"] = True
    made.text(root / "instances_train.json", json.dumps(document))
    train, val = curate.preview(lab, study_of(root)).splits.values()
    assert (train.ignored.tolist(), val.ignored.any()) == ([True, False] * len(train), False)


def test_a_fiftyone_dataset_is_read_by_name_and_may_be_absent_elsewhere(
    made, lab, study_of, team_database, monkeypatch
):
    root, study = made.write("yolo"), study_of("fiftyone:street scenes")
    monkeypatch.setenv("HOME", str(made.folder))
    with curate.open_database(lab):
        import fiftyone as fo

        dataset = fo.Dataset("street scenes", persistent=True)
        for split, images in made.truth.items():
            for name, rows in images.items():
                boxes = [
                    fo.Detection(label=CLASSES[row[4]], bounding_box=np.divide(row[:4], (120, 80) * 2).tolist())
                    for row in rows
                ]
                labels = {"ground_truth": fo.Detections(detections=boxes), "predictions": fo.Detections()}
                tags = ["day", {"val": "validation"}.get(split, split)]
                dataset.add_sample(fo.Sample(root / split / f"images/{name}.jpg", tags=tags, **labels))
        made.image(root / "new.jpg")
        dataset.add_sample(fo.Sample(root / "new.jpg", tags=["train"]))
        fetch.run(lab, study)
        assert made.named(curate.preview(lab, study)) == made.truth
        assert made.named(read_split("fiftyone:street scenes")[0]) == {"val": made.truth["val"]}
        dataset.delete()
    with pytest.raises(InputError, match=r"no persistent dataset of that name.*--accept-loss"):
        fetch.run(lab, study)
    shutil.rmtree(lab.state)  # As in a lab that was pulled onto another machine.
    fetch.run(lab, study)
    assert curate.preview(lab, study) is None
