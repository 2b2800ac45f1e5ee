"""`detlab eval`, on models in every form and a dataset outside any lab."""

import json
import shutil

import numpy as np
import pytest
import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

import detlab
from detlab.cli.main import main
from detlab.data.images import read_image
from detlab.data.training_set import write_listing
from detlab.deploy.export.exporter import Exporter
from detlab.deploy.export.forms import Form
from detlab.deploy.metadata import Description
from detlab.errors import InputError
from detlab.files import read_json, write_json, write_text
from detlab.models import stored
from detlab.models.checkpoint import read_checkpoint
from detlab.models.model_card import TRAINED_ON
from detlab.study.evaluate import EvaluateSettings

NET = {
    "nc": 2,
    "backbone": [[-1, 1, "Conv", [channels, 3, stride]] for channels, stride in ((8, 2), (16, 2), (16, 2), (16, 1))],
    "head": [[[-1], 1, "Detect", ["nc"]]],
}


@pytest.fixture(scope="module")
def data(world, tmp_path_factory):
    """The world's scenes as a YOLO dataset, whose `test` split is the training images."""
    folder = tmp_path_factory.mktemp("yolo")
    for name, split in (("val", world.dataset.splits["val"]), ("test", world.dataset.splits["train"])):
        for image, file in enumerate(split.files):
            boxes, labels = split.boxes[split.rows(image)] / 64, split.labels[split.rows(image)]
            rows = np.column_stack([labels, boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]])
            write_text(
                folder / f"{name}/labels/{image}.txt", "".join("{:g} {} {} {} {}\n".format(*row) for row in rows)
            )
            (folder / name / "images").mkdir(exist_ok=True)
            shutil.copy(world.images / file, folder / f"{name}/images/{image}.png")
    write_json(folder / "data.yaml", {"val": "val/images", "test": "test/images", "names": world.dataset.classes})
    return folder


@pytest.fixture
def evaluate(data, capsys):
    def evaluate(*arguments):
        capsys.readouterr()
        assert main(["eval", *map(str, arguments), "--data", str(data), "--trust", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return evaluate


def train_with_ultralytics(world):
    """A small YOLO, taught by Ultralytics' own loss."""
    torch.manual_seed(0)
    network, split = DetectionModel(dict(NET), verbose=False).train(), world.dataset.splits["train"]
    network.args = type("Gains", (), {"box": 7.5, "cls": 1.0, "dfl": 1.5, "epochs": 1})
    images = np.stack([read_image(file) for file in world.training])
    boxes = torch.tensor(split.boxes / 64).float()
    batch = {
        "img": torch.from_numpy(images).permute(0, 3, 1, 2) / 255,
        "batch_idx": torch.tensor(split.owners).float(),
        "cls": torch.tensor(split.labels).float()[:, None],
        "bboxes": torch.cat([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]], 1),
    }
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 0.5
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 50)
    for _ in range(50):
        optimizer.zero_grad()
        network.loss(batch)[0].sum().backward()
        optimizer.step()
        schedule.step()
    del network.args, network.criterion
    network.names = dict(enumerate(world.dataset.classes))
    return network.eval()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_one_detector_gets_the_same_ap_in_every_form(world, evaluate, tmp_path):
    network = train_with_ultralytics(world)
    torch.save({"model": network, "train_args": {"imgsz": 64}}, tmp_path / "best.pt")
    stored.save(tmp_path / "stored", *read_checkpoint(tmp_path / "best.pt"))
    ours = Exporter(tmp_path / "stored", world.training, EvaluateSettings()).write(Form("onnx"), tmp_path / "ours")[0]
    theirs = YOLO(tmp_path / "best.pt").export(format="onnx", imgsz=64, simplify=False)
    output = network.model[-1].cv3[0][-1]
    output.weight.data, output.bias.data = output.weight.data.flip(0), output.bias.data.flip(0)
    network.names = dict(enumerate(world.dataset.classes[::-1]))
    torch.save({"model": network, "train_args": {"imgsz": 64}}, tmp_path / "backwards.pt")

    models = [tmp_path / "stored", tmp_path / "backwards.pt", ours, theirs]
    result = evaluate(*models, "--no-latency")
    first, *others = (model["AP"] for model in result["models"])
    assert 20 < first < 99
    assert others == pytest.approx([first] * 3, abs=0.1)
    assert [each["verdict"] for each in result["differences"]] == ["cannot tell"] * 3
    assert "may have trained on these images" in result["models"][1]["notes"][0]

    def best_boxes(path):
        model = detlab.load(path, confidence=0.01, max_detections=1)
        rows = np.concatenate([found.rows for found in model.predict(world.training)])
        return [model.classes[int(label)] for label in rows[:, 5]], rows[:, :5]

    (names, boxes), *others = map(best_boxes, models)
    assert len(names) > 12
    for other_names, other_boxes in others:
        assert other_names == names
        np.testing.assert_allclose(other_boxes, boxes, atol=0.01)


def renamed(world, folder, classes):
    shutil.copytree(world.model, folder)
    write_json(folder / "model.json", read_json(folder / "model.json") | {"classes": classes})
    return folder


def test_a_worse_model_is_called_worse_and_both_are_timed(world, data, evaluate, tmp_path, capsys):
    small = world.export(Form("onnx", frame=(32, 32)))
    result = evaluate(world.export(), small)
    (good, poor), (difference,) = result["models"], result["differences"]
    assert difference["mean"] == pytest.approx(poor["AP"] - good["AP"])
    assert difference["low"] < difference["mean"] < difference["high"] < 0
    assert (difference["name"], difference["verdict"], poor["input"]) == (str(small), "worse", [32, 32])
    assert poor["size_mb"] == small.stat().st_size / 1e6
    assert all(model["p50_ms"] > 0 and model["end_to_end_p50_ms"] > 0 for model in (good, poor))
    assert main(["eval", str(world.export()), str(small), "--data", str(data), "--no-latency"]) == 0
    assert f"[{difference['low']:+.2f}, {difference['high']:+.2f}]  worse" in capsys.readouterr().out


def test_models_are_compared_on_the_classes_that_all_have(world, data, evaluate, tmp_path, capsys):
    blue = world.dataset.classes[1]
    stranger, partial = renamed(world, tmp_path / "a", ["cat", "dog"]), renamed(world, tmp_path / "b", ["cat", blue])
    result = evaluate(stranger, world.model, partial, "--no-latency")
    assert result["models"][0]["AP"] is None and "Not scored" in result["models"][0]["notes"][0]
    assert result["models"][1]["AP"] != result["models"][2]["AP"]
    assert (result["baseline"], result["compared_classes"]) == (str(world.model), [blue])
    assert [each["mean"] for each in result["differences"]] == [pytest.approx(0, abs=1e-6)]
    assert main(["eval", str(stranger), "--data", str(data), "--trust"]) == 2
    assert "no name in common" in capsys.readouterr().err


def test_a_model_that_trained_on_the_scored_images_says_so(world, evaluate, tmp_path):
    model = renamed(world, tmp_path / "model", world.dataset.classes)
    write_listing(world.dataset, model / TRAINED_ON)
    (unseen,), (seen,) = evaluate(model)["models"], evaluate(model, "--split", "test")["models"]
    assert (unseen["trained_on_images"], unseen["notes"]) == (0, [])
    assert seen["trained_on_images"] == 24 and "trained on 24 of these 24 images" in seen["notes"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"task": "segment"}, "task 'segment'"), ({"batch": "8"}, "batches of 8"), ({"names": ""}, "does not say")],
)
def test_an_ultralytics_file_of_another_kind_is_refused_with_the_cause(change, cause):
    metadata = {"names": "{0: 'a'}", "imgsz": "[32, 64]", "task": "detect"}
    assert Description.parse(metadata, "x.onnx") == Description(["a"], [0], (64, 32))
    with pytest.raises(InputError, match=cause):
        Description.parse(metadata | change, "x.onnx")
