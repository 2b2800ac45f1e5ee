"""The small inputs that people really bring, from the samples, each with the result that its README gives."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from detlab.cli.main import main
from detlab.data.curation.inspection import inspect
from detlab.data.formats import read_dataset, read_split
from detlab.data.images import read_image
from detlab.errors import InputError
from detlab.stages import curate
from detlab.study.data import DataSettings


@pytest.fixture
def cases(samples):
    return samples / "ordinary-cases"


def errors(path):
    return [str(problem) for problem in inspect(path).problems if problem.broken]


def test_the_object_in_a_16_bit_image_stays_visible(cases):
    raw, image = np.array(Image.open(cases / "16-bit/images/a.png")), read_image(cases / "16-bit/images/a.png")
    assert (set(image[raw == 7700].ravel()), set(image[raw == 7900].ravel())) == ({0}, {255})
    assert errors(cases / "16-bit") == []


def test_a_float_tiff_is_read(cases):
    raw, image = np.array(Image.open(cases / "tiff-float/images/a.tif")), read_image(cases / "tiff-float/images/a.tif")
    assert np.corrcoef(raw.ravel(), image[..., 1].ravel())[0, 1] > 0.999 and np.ptp(image) == 255
    assert errors(cases / "tiff-float") == []


def test_a_rotated_tiff_is_read_upright(cases):
    path = cases / "tiff-rotated/images/a.tif"
    found = inspect(cases / "tiff-rotated")
    assert (found.problems, found.dataset.splits["train"].sizes.tolist()) == ([], [[1000, 600]])
    np.testing.assert_array_equal(read_image(path), ImageOps.exif_transpose(Image.open(path)))


def test_half_a_jpeg_with_its_end_marker_is_named(cases):
    (error,) = errors(cases / "jpeg-cut-with-end-marker")
    assert error.startswith("images/a.jpg: is cut short")


def test_a_confidence_and_a_track_id_are_named_and_never_make_a_polygon(cases):
    (error,) = errors(cases / "conf-and-track")
    assert error.startswith("labels/a.txt:1:") and "a confidence and a track id" in error
    found = inspect(cases / "conf-and-track", DataSettings(extra_columns="ignore"))
    assert found.dataset.splits["train"].boxes.tolist() == [[16, 12, 48, 24]]


def test_a_rotated_coco_box_becomes_its_enclosing_box(cases):
    assert read_dataset(cases / "cvat-rotation").dataset.splits["train"].boxes.tolist() == [[28, 0, 24, 48]]


def test_cocos_ignore_is_not_taught_and_is_scored_as_pycocotools_scores_it(cases):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    folder = cases / "coco-ignore"
    assert read_dataset(folder).dataset.splits["train"].ignored.tolist() == [True]
    truth = COCO(folder / "annotations.json")
    reference = COCOeval(truth, truth.loadRes(np.array([[0, 16, 12, 48, 24, 0.9, 1]])), "bbox")
    reference.evaluate()
    counted_as_ignored = reference.evalImgs[0]["gtIgnore"].astype(bool).tolist()
    for dataset, _ in map(read_split, (folder / "annotations.json", folder)):
        assert dataset.splits["val"].ignored.tolist() == counted_as_ignored == [False]


def test_class_lists_in_another_order_are_an_error_that_names_both(cases):
    (error,) = errors(cases / "classes-txt-disagree")
    assert "labels/val/classes.txt" in error and "data.yaml" in error


@pytest.mark.parametrize("name", ["", "data.yaml"])
def test_another_machines_path_leads_to_the_folder_beside_the_file(cases, name):
    reading = read_dataset(cases / "foreign-path" / name)
    assert (reading.problems, reading.dataset.splits["train"].files) == ([], ["set/train/images/a.jpg"])


def test_a_stray_coco_file_does_not_hide_a_yolo_set(cases):
    reading = read_dataset(cases / "stray-coco-hides-yolo")
    assert (reading.dataset.format, reading.dataset.splits["train"].files) == ("yolo", ["images/a.jpg"])
    assert any("coco (test/_annotations.coco.json), yolo" in problem.message for problem in reading.problems)


def test_a_class_with_no_name_is_refused(cases):
    assert errors(cases / "empty-class-name") == [".: the class 0 has no name. Give it one."]


@pytest.mark.parametrize("case", ["val-is-train", "foreign-path", "classes-txt-disagree", "conf-and-track"])
def test_inspect_says_what_curate_will_and_exits_with_2(cases, case, lab, study_of, capsys):
    assert main(["inspect", str(cases / case), "--json"]) == 2
    (error,) = (problem for problem in json.loads(capsys.readouterr().out)["problems"] if problem["broken"])
    with pytest.raises(InputError) as refusal:
        curate.preview(lab, study_of(cases / case))
    assert error["message"] in str(refusal.value)


def test_inspect_finds_a_copied_validation_folder_and_passes_the_rest(cases, tmp_path, made, capsys):
    root = shutil.copytree(cases / "val-is-train", tmp_path / "set")
    assert main(["inspect", str(root), "--quick"]) == 2
    assert "Exact copies of val images: 1 dropped" in capsys.readouterr().out
    root = made.write("yolo")
    shutil.copy(root / "val/images/d.jpg", root / "train/images/b.jpg")
    assert main(["inspect", str(root), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert ([each["kind"] for each in found["findings"]], found["curated"]["train"]["images"]) == (["copy-of-val"], 2)
