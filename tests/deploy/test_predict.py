import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

import detlab
from detlab.cli.main import main
from detlab.data.result_files import read_results
from detlab.deploy.export.forms import Form
from detlab.deploy.inference.evaluation import detect_split
from detlab.deploy.inference.slicing import windows
from detlab.errors import InputError
from detlab.score.protocols import score
from detlab.study.evaluate import EvaluateSettings


def predict(*arguments):
    return main(["predict", *map(str, arguments)])


@pytest.mark.parametrize("form", [None, Form("onnx"), Form("onnx", nms=True), Form("openvino", frame=(64, 32))])
def test_boxes_land_on_the_objects_of_a_larger_wide_image(world, form):
    image = world.paint([(20, 30, 64, 0), (150, 50, 60, 1)], width=256, height=128)
    model = detlab.load(world.export(form) if form else world.model, trust=True)
    (found,) = model.predict(image)
    assert model.classes == world.dataset.classes
    best = [found.boxes[found.labels == label][0] for label in (0, 1)]
    np.testing.assert_allclose(best, [[20, 30, 84, 94], [150, 50, 210, 110]], atol=8)


@pytest.mark.parametrize("form", [None, Form("onnx"), Form("openvino")])
def test_a_folder_on_several_cores_gives_each_image_its_own_boxes(world, form, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    model = detlab.load(world.export(form) if form else world.model, trust=True)
    found = model.predict(world.images / "train")
    assert [prediction.file for prediction in found] == world.training
    for prediction in found:
        np.testing.assert_allclose(prediction.rows, model.predict(prediction.file)[0].rows, atol=1e-3)


def test_submitted_files_score_what_evaluation_scores(world, tmp_path):
    data, out = world.dataset, tmp_path / "out"
    split = data.splits["val"]
    evaluated = score(
        split, detect_split(world.model, split, world.images, EvaluateSettings()), data.classes, "coco", "coco"
    )
    assert evaluated.summary["AP50"] > 85
    assert predict(world.model, world.images / "val", "--out", out, "--submission", "--trust") == 0
    for written in ("visdrone", "coco.json"):
        detections, missing = read_results(out / written, split, data.class_ids)
        assert missing == []
        assert score(split, detections, data.classes, "coco", "coco").summary == pytest.approx(
            evaluated.summary, abs=0.05
        )
    assert json.loads((out / "coco.json").read_text())[0]["image_id"] == 100
    drawn, plain = (
        cv2.imread(str(path)) for path in (out / "pictures/000000000100.jpg", world.images / split.files[0])
    )
    assert np.abs(drawn.astype(int) - plain).max() > 100


def test_slicing_finds_objects_too_small_for_the_whole_frame_once_each(world):
    squares = [(20, 20, 16, 0), (150, 100, 14, 1), (56, 150, 16, 1), (290, 200, 18, 0)]
    image = world.paint(squares, width=320, height=240)
    assert len(detlab.load(world.export(), confidence=0.5).predict(image)[0].rows) == 0
    (found,) = detlab.load(world.export(), confidence=0.5, iou=0.5, slice=64, slice_overlap=0.5).predict(image)
    expected = sorted((left, top, left + side, top + side, label) for left, top, side, label in squares)
    rows = found.rows[found.rows[:, 0].argsort()]
    np.testing.assert_allclose(rows[:, :4], np.array(expected)[:, :4], atol=3)
    assert rows[:, 5].tolist() == [row[4] for row in expected]


@pytest.mark.parametrize("size", [(1360, 765), (641, 100), (2000, 1500)])
def test_tiles_hold_every_object_as_small_as_their_overlap_whole(size):
    tiles = windows(size, 640, 0.2)[1:]
    for axis in (0, 1):
        spans = sorted({(tile[axis], tile[axis] + tile[axis + 2]) for tile in tiles})
        assert (spans[0][0], spans[-1][1]) == (0, size[axis])
        assert all(spans[index][1] - spans[index + 1][0] >= 128 for index in range(len(spans) - 1))


def test_a_video_gives_a_file_for_each_frame_and_an_annotated_video(world, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "flight.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 12, (64, 64))
    for left in (4, 20, 36):
        video.write(world.paint([(left, 20, 16, 0)])[..., ::-1].copy())
    video.release()
    assert predict(world.export(), tmp_path / "flight.mp4", "--out", tmp_path / "out") == 0
    best = [np.loadtxt(path, delimiter=",", ndmin=2)[0] for path in sorted((tmp_path / "out/visdrone").iterdir())]
    np.testing.assert_allclose([row[0] for row in best], [4, 20, 36], atol=3)
    assert [row[5] for row in best] == [3, 3, 3]
    drawn = cv2.VideoCapture(str(tmp_path / "out/pictures/flight.mp4"))
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (3, 12)


def test_a_folder_as_people_keep_it(world, tmp_path):
    for name in ("a.PNG", "día 2/a.png"):
        world.save_image(tmp_path / "photos" / name, world.paint([]))
    for name in ("._a.PNG", "Thumbs.db"):
        (tmp_path / "photos" / name).write_bytes(b"\0")
    assert predict(world.export(), tmp_path / "photos", "--out", tmp_path / "out") == 0
    assert [(tmp_path / "out/visdrone" / name).read_text() for name in ("a.txt", "día 2/a.txt")] == ["", ""]


def test_a_second_prediction_replaces_the_first_and_does_not_read_it(world, tmp_path):
    first = world.save_image(tmp_path / "a.png", world.paint([]))
    assert predict(world.export(), tmp_path, "--out", tmp_path / "found") == 0
    (tmp_path / "found/notes.md").touch()
    first.rename(tmp_path / "b.png")
    assert predict(world.export(), tmp_path, "--out", tmp_path / "found") == 0
    written = sorted(path.name for path in (tmp_path / "found").rglob("*.*"))
    assert written == ["b.jpg", "b.txt", "coco.json", "notes.md", "prediction.json"]


def test_image_ids_can_come_from_an_annotations_file(world, tmp_path):
    image = world.save_image(tmp_path / "photos/a.png", world.paint([(20, 20, 16, 1)]))
    listed = {"id": 41, "file_name": "a.png", "width": 64, "height": 64}
    (tmp_path / "info.json").write_text(json.dumps({"images": [listed], "categories": [{"id": 7, "name": "blue"}]}))
    assert predict(world.export(), image, "--out", tmp_path / "out", "--annotations", tmp_path / "info.json") == 0
    best = json.loads((tmp_path / "out/coco.json").read_text())[0]
    assert (best["image_id"], best["category_id"]) == (41, 7)


def test_bad_input_is_named_and_destroys_nothing(world, tmp_path, capsys):
    model, photos, out = world.export(), tmp_path / "photos", tmp_path / "out"
    image = world.save_image(photos / "a.png", world.paint([]))
    assert predict(model, photos, "--out", out) == 0
    earlier = (out / "prediction.json").read_text()

    def refused(*arguments):
        assert predict(*arguments) == 2
        return capsys.readouterr().err

    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:999])
    (tmp_path / "cut.mp4").write_bytes(b"no video")
    assert "cut.onnx cannot be loaded" in refused(tmp_path / "cut.onnx", photos, "--out", out)
    assert "cut.mp4 cannot be read" in refused(model, tmp_path / "cut.mp4", "--out", out)
    assert "is not a model" in refused(photos, photos, "--out", out)
    assert "--trust" in refused(world.model, photos, "--out", out)
    assert "confidence" in refused(model, photos, "--out", out, "--confidence", 25)
    assert "takes 64×64 only" in refused(model, photos, "--out", out, "--size", 96, 96)
    assert "would be replaced" in refused(model, out / "pictures", "--out", out)
    assert "is a file" in refused(model, photos, "--out", image)
    own = world.save_image(tmp_path / "pictures/mine.png", world.paint([]))
    assert "did not write it" in refused(model, photos, "--out", tmp_path)
    (photos / "a.jpg").write_bytes(image.read_bytes())
    assert "would both be 'a'" in refused(model, photos, "--out", out)
    (photos / "a.jpg").write_bytes(b"")
    assert "a.jpg cannot be read" in refused(model, photos, "--out", out)
    assert (out / "prediction.json").read_text() == earlier
    assert own.exists()
    with pytest.raises(InputError, match="RGB"):
        detlab.load(model).predict(np.zeros((8, 8, 3), np.float32))


STOCK = """
import json, sys
sys.modules["detlab"] = None
from ultralytics import YOLO
results = [YOLO(file, task="detect").predict(sys.argv[1])[0] for file in sys.argv[2:]]
print(json.dumps([[list(result.names.values()), result.boxes.data.tolist()] for result in results]))
"""


def test_stock_ultralytics_gives_the_same_boxes_without_detlab(world, tmp_path):
    image = world.save_image(tmp_path / "a.png", world.paint([(20, 30, 64, 0), (150, 50, 60, 1)], 256, 128))
    forms = [Form("onnx"), Form("onnx", "fp16", frame=(96, 64)), Form("onnx", max_batch=4), Form("onnx", nms=True)]
    files = [world.export(form) for form in forms]
    done = subprocess.run([sys.executable, "-c", STOCK, image, *files], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for file, (names, boxes) in zip(files, json.loads(done.stdout.splitlines()[-1]), strict=True):
        assert names == world.dataset.classes
        assert boxes
        np.testing.assert_allclose(boxes, detlab.load(file).predict(image)[0].rows, atol=0.01)
