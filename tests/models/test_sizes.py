import json
import math
import re
from pathlib import Path

import pytest
import torch
from ruamel.yaml import YAML
from ultralytics.nn.modules import C2f
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.torch_utils import get_flops

from detlab.cli.main import main
from detlab.models.built_in import BUILT_IN, known_outline
from detlab.models.size import measure
from detlab.study.model import TORCHVISION, ModelSettings


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("scale", "dsg", "msg", "total"),
    [
        ("n", 418_960, 14_760, 3_590_920),
        ("s", 1_672_480, 29_448, 12_868_488),
        ("m", 3_747_840, 38_952, 29_689_432),
        ("l", 6_112_192, 45_000, 49_848_712),
        ("x", 9_547_440, 56_232, 77_833_320),
    ],
)
def test_yolo_ds_has_the_parameters_of_its_equations(make, scale, dsg, msg, total):
    detector = make(f"yolo-ds-{scale}", 80)
    for gate, expected in (("dsg", dsg), ("msg", msg)):
        gates = [module for name, module in detector.named_modules() if name.endswith(gate)]
        assert (len(gates), sum(map(count, gates))) == (8, expected)
    assert count(detector) == total


def test_yolo_dos_is_close_to_the_papers_size(make):
    size = measure(make("yolo-dos", 10), 640)
    assert size.parameters == pytest.approx(8.06e6, rel=0.05)
    assert size.gflops == pytest.approx(14.9, rel=0.10)
    assert size.parameters_deployed < 0.8 * size.parameters
    assert size.gflops_deployed < 0.8 * size.gflops


def test_drone_n_has_at_most_half_of_yolo_doss_parameters_in_either_form(make):
    ours, theirs = (measure(make(name, 10), 640) for name in ("drone-n", "yolo-dos"))
    assert 2 * ours.parameters <= theirs.parameters and 2 * ours.parameters_deployed <= theirs.parameters_deployed


@pytest.mark.parametrize(("name", "paper"), [("faster-rcnn", 41.39e6), ("retinanet", 36.59e6)])
def test_torchvisions_detectors_have_the_sizes_that_yolo_dos_reports(make, name, paper):
    assert count(make(name, 10)) == pytest.approx(paper, rel=0.005)


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n-p2", "yolov9t", "yolov10n", "yolo11n", "yolo26n"])
@torch.no_grad()
def test_a_stock_model_is_ultralytics_own(make, calibrate, name):
    ours = make(name)
    torch.manual_seed(0)
    DetectionModel("yolo11n.yaml", verbose=False)  # YOLOv10's initial weights depend on what was built last.
    torch.manual_seed(0)
    theirs = DetectionModel(f"{name}.yaml", nc=3, verbose=False)
    torch.testing.assert_close(ours.network.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert repr(ours.network.model) == repr(theirs.model)

    ours.network.load_state_dict(calibrate(theirs).state_dict())
    images = torch.rand(2, 3, 64, 96)
    expected, raw = theirs(images)
    if ours.nms_free:
        expected = theirs.model[-1]._inference(raw["one2one"])
    assert ours.nms_free == (name in ("yolov10n", "yolo26n"))
    torch.testing.assert_close(ours.eval()(images), expected)


def test_operations_are_counted_as_ultralytics_counts_them(make):
    theirs = DetectionModel("yolo11n.yaml", verbose=False)
    size = measure(make("yolo11n", 80), 640)
    assert size.gflops == pytest.approx(get_flops(theirs), rel=1e-4)
    assert size.gflops_deployed == pytest.approx(get_flops(theirs.fuse(verbose=False)), rel=1e-4)
    assert size.parameters_deployed == count(theirs)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in TORCHVISION])
def test_the_table_says_what_building_would(make, name):
    detector, entry = make(name, dsg=False, msg=False), BUILT_IN[name]
    assert known_outline(ModelSettings(model=name)) == (detector.shapes.strides(), True, detector.largest_box)
    assert entry.has_csp == any(isinstance(module, C2f) for module in detector.modules())
    assert math.gcd(*(shape.channels for shape in detector.shapes.neck)) % entry.width_step == 0


def documented_rows():
    page = (Path(__file__).parents[2] / "docs" / "yolo-dos.md").read_text()
    return re.findall(r"`(\{model: .*?\})` \| ([\d.]+) / ([\d.]+) \| ([\d.]+) / ([\d.]+) \|", page)


def test_the_manual_has_the_size_of_every_ablation_row(make):
    rows = documented_rows()
    assert len(rows) >= 18
    for settings, *figures in rows:
        size = measure(make(classes=10, **YAML(typ="safe").load(settings)), 640)
        found = size.parameters / 1e6, size.gflops, size.parameters_deployed / 1e6, size.gflops_deployed
        assert [f"{figure:.2f}" for figure in found] == figures, settings


def test_the_command_describes_a_model_with_settings(capfd):
    assert main(["model", "yolo-ds-n", "--set", "msg=false", "--json"]) == 0
    described = json.loads(capfd.readouterr().out)
    assert described["parameters"] == 3_157_200 + 418_960
    assert described["parameters_deployed"] < described["parameters"]
    assert 8.5 < described["gflops_deployed"] < described["gflops"] < 9


def test_the_command_describes_a_checkpoint(capfd, tmp_path, write_checkpoint):
    saved = write_checkpoint(tmp_path / "best.pt")
    assert main(["model", str(tmp_path / "best.pt"), "--json"]) == 0
    described = json.loads(capfd.readouterr().out)
    assert (described["parameters"], described["classes"], described["image_size"]) == (count(saved), 3, 320)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["yolo-doss"], "Did you mean 'yolo-dos'"),
        (["yolo-dos", "--set", "lead=true"], "Did you mean 'laed'"),
        (["yolo11n", "--classes", "0"], "--classes"),
        (["yolo11n", "--image-size", "100"], "--image-size"),
        (["yolo11n", "--set", "options.width=2"], "options.width"),
        (["missing.yaml"], "missing.yaml"),
        (["missing.pt"], "missing.pt"),
    ],
)
def test_the_command_refuses_bad_input(capfd, arguments, message):
    assert main(["model", *arguments]) == 2
    assert message in capfd.readouterr().err
