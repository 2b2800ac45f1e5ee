import json
import shutil
import subprocess
import sys
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

import detlab
from detlab.cli.main import main
from detlab.data.formats import read_dataset
from detlab.data.record import Detections
from detlab.data.result_files import read_results
from detlab.deploy.export.forms import Form
from detlab.deploy.inference.evaluation import evaluate, open_stored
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
    evaluated = evaluate(open_stored(world.model), data, world.images, EvaluateSettings()).scores()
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
    written = sorted(path.name for path in (tmp_path / "found").rglob("[!.]*.*"))
    assert written == ["b.jpg", "b.txt", "coco.json", "notes.md", "prediction.json"]


def test_image_ids_can_come_from_an_annotations_file(world, tmp_path):
    image = world.save_image(tmp_path / "photos/a.png", world.paint([(20, 20, 16, 1)]))
    listed = {"id": 41, "file_name": "a.png", "width": 64, "height": 64}
    (tmp_path / "info.json").write_text(json.dumps({"images": [listed], "categories": []}))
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
    (photos / "a.jpg").unlink()
    (photos / "b.jpg").write_bytes(b"")
    assert "b.jpg" in refused(model, photos, "--out", out)
    assert (out / "prediction.json").read_text() == earlier
    assert own.exists()
    with pytest.raises(InputError, match="shape"):
        detlab.load(model).predict(np.zeros((3, 64, 64), np.float32))


def film(world, path, frames, codec="MJPG"):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (64, 64))
    for frame in range(frames):
        noise = np.random.default_rng(frame).integers(0, 25, (64, 64, 3), np.uint8)
        video.write(world.paint([(frame % 40, 20, 16, 0)])[..., ::-1] + noise)
    video.release()
    return path


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "MJPG"), ("a.mkv", "MJPG"), ("a.mp4", "mp4v")])
def test_a_video_that_is_cut_short_is_refused_before_anything_is_written(world, tmp_path, capsys, name, codec):
    video = film(world, tmp_path / name, 60, codec)
    assert len(detlab.load(world.export()).predict(video)) == 60
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert predict(world.export(), video, "--out", tmp_path / "out") == 2
    assert "cut short" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_video_whose_second_half_was_never_copied_is_refused(world, tmp_path):
    video = film(world, tmp_path / "a.mov", 60)
    content = video.read_bytes()
    middle, index = len(content) // 2, content.rindex(b"moov") - 4
    video.write_bytes(content[:middle] + bytes(index - middle) + content[index:])
    with pytest.raises(InputError, match=r"corrupt: only \d+ of its 60 frames"):
        detlab.load(world.export()).predict(video)


def test_memory_stays_flat_on_a_long_video(world, tmp_path, capsys):
    def peak(frames):
        video = film(world, tmp_path / f"{frames}.avi", frames)
        tracemalloc.start()
        options = ["--submission", "--json", "--no-pictures", "--confidence", 0, "--max-detections", 30]
        assert predict(world.export(), video, "--out", tmp_path / f"out{frames}", *options) == 0
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert json.loads(capsys.readouterr().out)["boxes"] == 30 * frames
        return most

    peak(5)
    # The boxes alone would take 24 bytes each.
    assert peak(220) - peak(20) < 12 * 30 * 200


def test_every_kind_of_image_is_read_and_other_files_are_named(world, tmp_path, capsys):
    photos = tmp_path / "photos"
    photos.mkdir()
    for name, kind in (("a.jfif", "JPEG"), ("b.avif", "AVIF"), ("c.gif", "GIF")):
        Image.fromarray(world.paint([(20, 20, 16, 0)])).save(photos / name, kind, quality=95)
    (photos / "notes.txt").touch()
    assert predict(world.export(), photos, "--out", tmp_path / "out") == 0
    assert "does not read: 1 .gif, such as" in capsys.readouterr().err
    assert {row["image_id"] for row in json.loads((tmp_path / "out/coco.json").read_text())} == {"a", "b"}
    with pytest.warns(UserWarning, match=r"c\.gif"):
        detlab.load(world.export()).predict(photos)


def test_an_image_past_the_limit_is_refused_by_its_header(world, tmp_path, capsys):
    image = world.save_image(tmp_path / "a.png", world.paint([]))
    content = image.read_bytes()
    header = b"IHDR" + (20_000).to_bytes(4) * 2 + content[24:29]
    image.write_bytes(content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:])
    assert predict(world.export(), image, "--out", tmp_path / "out") == 2
    assert "limit" in capsys.readouterr().err


def test_deep_pixels_give_the_same_boxes_from_a_file_and_from_an_array(world, tmp_path):
    plain = world.paint([(20, 20, 16, 1)])
    plain[0, 0], plain[0, 1] = 0, 255
    deep, model = plain.astype(np.uint16) + 7700, detlab.load(world.export())
    (expected,) = model.predict(plain)
    assert expected.labels[0] == 1
    for source in (deep, deep.astype(np.float32) / 100, world.save_image(tmp_path / "a.png", deep)):
        np.testing.assert_array_equal(model.predict(source)[0].rows, expected.rows)


def test_a_sliced_frame_keeps_more_than_500_boxes_and_a_cap_that_is_met_is_named(world, tmp_path, capsys):
    squares = [(8 + 32 * column, 8 + 32 * row, 16, row % 2) for row in range(24) for column in range(24)]
    image = world.save_image(tmp_path / "a.png", world.paint(squares, 768, 768))
    (found,) = detlab.load(world.export(), slice=64, slice_overlap=0.5, iou=0.3).predict(image)
    centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
    assert len(np.unique(centres // 32, axis=0)) == len(squares) > 500
    assert predict(world.export(), image, "--out", tmp_path / "out", "--slice", 64, "--max-detections", 100) == 0
    assert "reached the cap of 100 boxes" in capsys.readouterr().err


def test_a_class_can_have_a_threshold_of_its_own(world):
    red, blue = world.dataset.classes
    image = world.paint([(5, 5, 16, 0), (40, 30, 16, 1)])

    def confident(**options):
        (found,) = detlab.load(world.export(), **options).predict(image)
        return found.labels[found.scores > 0.5].tolist()

    assert sorted(confident()) == [0, 1]
    assert confident(confidence=0.999, class_confidence={blue.upper(): 0.5}) == [1]
    assert confident(class_confidence={blue: 0.999}) == [0]
    with pytest.raises(InputError, match=f"no class 'reds'. Did you mean '{red}'"):
        detlab.load(world.export(), class_confidence={"reds": 0.5})


def test_yolo_labels_are_a_dataset_that_reads_back_with_the_same_boxes(world, tmp_path):
    image = world.save_image(tmp_path / "photos/a.png", world.paint([(20, 30, 64, 0), (150, 50, 60, 1)], 256, 128))
    film(world, tmp_path / "photos/b.avi", 2)
    shutil.copytree(world.images / "train", tmp_path / "photos/c")
    assert predict(world.export(), image.parent, "--out", tmp_path / "out", "--format", "yolo") == 0
    assert main(["inspect", str(tmp_path / "out/yolo")]) == 0
    dataset, (found,) = read_dataset(tmp_path / "out/yolo").dataset, detlab.load(world.export()).predict(image)
    split = dataset.splits["train"]
    assert dataset.classes == world.dataset.classes
    assert split.files[:3] == ["images/a.png", "images/b_000001.jpg", "images/b_000002.jpg"]
    np.testing.assert_allclose(split.boxes[split.rows(0)], Detections.gather([found.rows]).boxes, atol=0.01)
    assert split.labels[split.rows(0)].tolist() == found.labels.tolist()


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
