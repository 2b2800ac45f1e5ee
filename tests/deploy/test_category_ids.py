"""Result files name a class by the id that their reader has for its name."""

import json
import shutil

import pytest

from detlab.cli.main import main
from detlab.deploy.inference.submission import CHALLENGES, category_ids, challenge_categories
from detlab.errors import InputError
from detlab.files import read_json, write_json, write_text

VISDRONE = ["pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor"]


def submitted(classes, ids=None, format=None):
    categories = challenge_categories(classes, ids or list(range(len(classes))), format)
    return categories and category_ids(classes, categories)


def test_cocos_ids_are_those_of_its_own_annotations(samples):
    categories = read_json(samples / "scoring/coco/instances_val2014_100.json")["categories"]
    assert CHALLENGES["coco"] == {category["id"]: category["name"] for category in categories}
    assert submitted([category["name"] for category in categories]) == [category["id"] for category in categories]


def test_a_copy_of_visdrone_in_any_layout_gets_its_ids():
    assert submitted(VISDRONE) == list(range(1, 11))
    assert submitted(["Others", *map(str.title, VISDRONE[::-1])], list(range(5, 16))) == [None, *range(10, 0, -1)]


def test_other_models_keep_their_ids_and_a_doubt_is_refused():
    assert submitted(["fish", "car"]) is None
    assert submitted(["van", "car"], [1, 2]) is None
    assert (submitted(["bus", "car"], format="visdrone"), submitted(["bus", "car"], format="coco")) == ([9, 4], [6, 3])
    with pytest.raises(InputError, match="fit both"):
        submitted(["bus", "car"])
    with pytest.raises(InputError, match="no 'motorbike' but has 'motor'"):
        submitted([*VISDRONE[:-1], "motorbike"])


@pytest.fixture
def predict(world, tmp_path):
    """The model as if it had learnt `motor` and `van` from a YOLO layout, on an image with one of each."""
    model = shutil.copytree(world.model, tmp_path / "model")
    write_json(
        model / "model.json", read_json(model / "model.json") | {"classes": ["motor", "van"], "class_ids": [0, 1]}
    )
    image = world.save_image(tmp_path / "data/images/a.png", world.paint([(4, 8, 16, 0), (40, 32, 16, 1)]))

    def predict(*options, status=0):
        assert main(["predict", *map(str, [model, image, "--out", tmp_path / "out", "--trust", *options])]) == status
        best = read_json(tmp_path / "out/coco.json")[:2] if status == 0 else []
        return [row["category_id"] for row in sorted(best, key=lambda row: row["bbox"]) if row["score"] > 0.25]

    return predict


def test_a_submission_has_the_challenges_ids(predict, tmp_path):
    assert predict("--submission") == [10, 5]
    assert {line.split(",")[5] for line in (tmp_path / "out/visdrone/a.txt").read_text().split()} == {"10", "5"}


def test_an_annotations_file_gives_the_ids_by_name(predict, tmp_path, capsys):
    def annotations(**ids):
        categories = [{"id": id, "name": name} for name, id in ids.items()]
        write_json(tmp_path / "a.json", {"images": [{"id": 1, "file_name": "a.png"}], "categories": categories})
        return "--annotations", tmp_path / "a.json"

    assert predict("--submission", *annotations(Van=0, cat=1, Motor=44)) == [44, 0]
    assert set(predict(*annotations(van=8))) == {8}
    assert "leave out 'motor'" in capsys.readouterr().err
    predict(*annotations(cat=1), status=2)
    assert "None of the model's classes" in capsys.readouterr().err


@pytest.mark.parametrize("results", ["coco.json", "visdrone"])
def test_score_matches_predicted_classes_to_yolo_labels_by_name(predict, tmp_path, capsys, results):
    predict()
    write_text(tmp_path / "data/labels/a.txt", "1 0.1875 0.25 0.25 0.25\n0 0.75 0.625 0.25 0.25\n")
    command = ["score", "--truth", str(tmp_path / "data"), "--detections", str(tmp_path / "out" / results), "--json"]
    write_text(tmp_path / "data/data.yaml", "train: images\nnames: [van, motor]")
    capsys.readouterr()
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["AP50"] == pytest.approx(100)
    write_text(tmp_path / "data/data.yaml", "train: images\nnames: [cat, dog]")
    assert main(command) == 2
    assert "no name in common" in capsys.readouterr().err
