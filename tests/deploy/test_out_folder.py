"""`--out` loses none of a user's files, and a bundle brings its operating point."""

import json
import shutil

import pytest

import detlab
from detlab.cli.main import main
from detlab.deploy.benchmark.result import ExportResult
from detlab.deploy.bundle import write_bundle
from detlab.deploy.destination import Destination
from detlab.errors import InputError
from detlab.files import read_json, write_text
from detlab.score.thresholds import OperatingPoint, Threshold
from detlab.study.evaluate import EvaluateSettings


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def bundle(world):
    def bundle(out, run="spot", settings=EvaluateSettings(), **more):  # noqa: B008  It is frozen.
        result = ExportResult(run=run, seed=0, target="cpu", runtime="onnxruntime", precision="fp32", device="cpu")
        write_bundle(result.model_copy(update=more), world.export(), world.export(), settings, out)
        return out

    return bundle


@pytest.fixture
def predict(world):
    def predict(out, *options, source=world.training[0]):
        return main(["predict", *map(str, [world.export(), source, "--out", out, *options])])

    return predict


@pytest.mark.parametrize("own", ["deployment.json", "model.bin", "triton", "triton/spot/config.pbtxt"])
def test_a_bundle_is_refused_where_a_users_file_has_one_of_its_names(bundle, tmp_path, own):
    write_text(tmp_path / own, "mine")
    with pytest.raises(InputError, match=f"{own} is in the way"):
        bundle(tmp_path)
    assert contents(tmp_path) == {own: b"mine"}


def test_a_second_bundle_replaces_the_first_and_keeps_a_model_that_the_user_added(bundle, tmp_path):
    bundle(tmp_path)
    write_text(tmp_path / "triton/reid/1/model.onnx", "mine")
    bundle(tmp_path, run="other")
    assert sorted(path.name for path in (tmp_path / "triton").iterdir()) == ["other", "reid"]
    assert (tmp_path / "triton/reid/1/model.onnx").read_text() == "mine"


def test_a_file_that_was_edited_since_is_not_replaced(bundle, tmp_path):
    write_text(bundle(tmp_path) / "triton/spot/config.pbtxt", "tuned")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"config\.pbtxt is in the way"):
        bundle(tmp_path)
    assert contents(tmp_path) == before


def test_a_dataset_put_among_earlier_results_survives_the_next_prediction(world, predict, tmp_path, capsys):
    assert predict(tmp_path, "--format", "coco", "--no-pictures") == 0
    dataset = shutil.copytree(world.images / "train", tmp_path / "visdrone/images").parent
    before = contents(dataset)
    assert predict(tmp_path, "--format", "coco", "--no-pictures", source=dataset) == 0
    assert predict(tmp_path, source=dataset) == 2
    assert "did not write it" in capsys.readouterr().err
    assert contents(dataset) == before


def test_results_that_were_browsed_or_thinned_out_are_still_replaced(world, predict, tmp_path):
    assert predict(tmp_path) == 0
    (tmp_path / "pictures/.DS_Store").touch()
    (tmp_path / "coco.json").unlink()
    assert predict(tmp_path, source=world.training[1]) == 0
    assert sorted(contents(tmp_path / "pictures")) == [".DS_Store", f"{world.training[1].stem}.jpg"]


def test_a_link_is_not_followed(predict, tmp_path):
    assert predict(tmp_path / "out") == 0
    (tmp_path / "out/pictures").rename(tmp_path / "kept")
    (tmp_path / "out/pictures").symlink_to(tmp_path / "kept")
    before = contents(tmp_path / "kept")
    assert (predict(tmp_path / "out"), predict(tmp_path / "out", "--no-pictures")) == (2, 0)
    assert contents(tmp_path / "kept") == before


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    with pytest.raises(InputError, match="in the way"), Destination(tmp_path, "x", ["a"]).writing(["a"]) as draft:
        write_text(draft / "a", "new")
        write_text(tmp_path / "a", "mine")
    assert contents(tmp_path) == {"a": b"mine"}


@pytest.mark.parametrize(
    "labels", [["labels/a.txt"], ["annotations/a.txt"], ["images/a.json"], ["data.yaml", "train/labels/a.txt"]]
)
def test_nothing_is_written_into_a_dataset(world, predict, tmp_path, capsys, labels):
    world.save_image(tmp_path / "images/a.png", world.paint([]))
    for file in labels:
        write_text(tmp_path / file, "")
    before = sorted(tmp_path.rglob("*"))
    for out in (tmp_path, tmp_path / "images/found"):
        assert predict(out, source=tmp_path) == 2
        assert "holds a dataset" in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == before


def test_a_bundles_folder_predicts_at_its_operating_point(world, bundle, tmp_path, capsys):
    def threshold(confidence):
        return Threshold(confidence=confidence, precision=90, recall=80, f1=85)

    def rows(model, **options):
        return [found.rows.tolist() for found in detlab.load(model, **options).predict(world.training[:6])]

    (red, blue), settings = world.dataset.classes, EvaluateSettings(iou=0.3, max_detections=9)
    detection = settings.model_dump(include={"iou", "max_detections", "slice", "slice_overlap"})
    point = OperatingPoint(goal="", overall=threshold(0.002), per_class={red: threshold(0.9), blue: None}, **detection)
    out = bundle(tmp_path / "bundle", settings=settings, operating_point=point)
    assert read_json(out / "deployment.json")["operating_point"]["overall"]["confidence"] == 0.002
    file = out / "model.onnx"
    assert rows(out) == rows(file, confidence=0.002, **detection) != rows(file, confidence=0.002)
    assert rows(out, confidence=0.5) == rows(file, confidence=0.5, **detection)
    by_class = rows(file, confidence=0.002, class_confidence={red: 0.9}, **detection)
    assert rows(out, by_class=True) == by_class != rows(out)

    command = ["predict", str(out), str(world.training[0]), "--out", str(tmp_path / "found"), "--json"]
    for options in (["--by-class"], ["--class-confidence", f"{red}=0.9"]):
        assert main([*command, *options]) == 0
        assert json.loads(capsys.readouterr().out)["boxes"] == len(by_class[0])
    with pytest.raises(InputError, match="no thresholds by class"):
        detlab.load(file, by_class=True)
