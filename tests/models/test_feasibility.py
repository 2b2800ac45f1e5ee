import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from detlab.data.record import Dataset, Split
from detlab.errors import InputError
from detlab.study.reading import validate
from detlab.study.schema import Run, Student, Study, Teacher
from detlab.train.feasibility import check_data, check_run


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"model": "yolo11n", "msnfca": True}, "yolo11n has no switch 'msnfca'"),
        ({"model": "yolo11n", "levels": [4, 8]}, "'levels' has no effect while 'psienet' is off"),
        ({"model": "yolo-ds-n", "msg": False, "msg_groups": 2}, "'msg_groups' has no effect"),
        ({"model": "yolov8n", "gate_damping": False}, "'gate_damping' has no effect"),
        ({"model": "yolo-dos", "levels": [4, 4]}, "levels: a stride is listed twice"),
        ({"model": "yolo-dos", "inner_ratio": 0.8}, "'inner_ratio' has no effect on the loss shape-nwd"),
        ({"model": "retinanet", "loss": "ciou"}, "retinanet has no setting 'loss'"),
        ({"model": "best.pt", "laed": True}, "'laed' cannot change a checkpoint"),
        ({"model": "yolo11n", "loss": "ciuo"}, "loss: 'ciuo' is not built in.*Did you mean 'ciou'"),
        ({"model": "yolo11n", "pretrained": False}, "'pretrained' is for a timm `backbone`"),
        ({"model": "yolo11n", "backbone": "resnet18"}, "write timm/NAME"),
        ({"model": "yolo-dos", "backbone": "timm/resnet18"}, "defined by its own backbone"),
        ({"model": "retinanet", "backbone": "timm/resnet18"}, "retinanet has no setting 'backbone'"),
        ({"model": "yolo11n", "distill": {"method": "feature", "maps": "both"}}, "the neck only"),
        ({"model": "yolo11n", "distill": {"method": "feature", "mask": 0.5}}, "'mask' has no effect"),
        ({"model": "yolo11n", "distill": {"method": "head", "normalize": False}}, "'normalize' has no effect"),
        ({"model": "yolo11n", "distill": {"alpha": {"mgd": 2}}}, "has a weight for `mgd`"),
        ({"model": "yolo11n", "distill": {"method": ["head", "head"]}}, "a list of different names"),
        ({"model": "yolo11n", "distill": {"teacher_size": 320}}, "less than the student's 640"),
        ({"model": "best.onnx"}, "use `detlab eval`"),
    ],
)
def test_a_setting_without_effect_is_refused_by_the_schema(run, message):
    with pytest.raises(InputError, match=message):
        validate(Student, run | {"teacher": "big"}, "params.yaml")


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"model": "yolo11"}, "there is no model 'yolo11'. Did you mean"),
        ({"model": "yolo11n", "laed": True, "laed_groups": 12}, "laed_groups: 12 groups do not divide"),
        ({"model": "yolo-dos", "laed_groups": 64}, r"laed_groups: 64 groups .*\(32, 96, 256\)"),
        ({"model": "yolov5n", "msg": True}, "msg: yolov5n has no C2f or C3k2"),
        ({"model": "yolo11n", "weights": "yolo11.pt"}, "weights: 'yolo11.pt' is neither"),
        ({"model": "yolo11n", "plugin": "absent.py"}, "plugin: there is no file"),
        ({"model": "yolo11n", "options": {"width": 2}}, "options.width: no model, block, loss or"),
        ({"model": "yolo11n", "loss": "inner-ciou", "options": {"inner_ratio": 0.5}}, "options.inner_ratio"),
        ({"model": "yolo11n", "train": {"augmentations": {"rotat": True}}}, "Did you mean 'rotate'"),
        ({"model": "yolo11n", "train": {"freeze": [23]}}, "train.freeze: this model has no layer 23"),
        ({"model": "best.pt", "weights": "yolo11n"}, "is a finished model"),
    ],
)
def test_an_impossible_run_is_refused_by_name(tmp_path, run, message):
    with pytest.raises(InputError, match=f"^runs.mine: .*{message}"):
        check_run("mine", Run(**run), None, tmp_path)


def test_a_teacher_must_suit_its_student(tmp_path, own_work):
    fine = Student(model="yolo-dos", levels=[4], teacher="big", distill={"maps": "both"})
    check_run("fine", fine, Teacher(model="yolov8s-p2"), tmp_path)
    with pytest.raises(InputError, match=r"students.fine: teacher: its neck has maps at strides \[8, 16, 32\]"):
        check_run("fine", fine, Teacher(model="yolo11m"), tmp_path)
    with pytest.raises(InputError, match=r"its backbone has maps at strides \[2\]"):
        check_run("fine", fine, Teacher(model="one-level", plugin="blocks.py"), own_work)
    plain = Student(model="yolo11n", teacher="big", distill={"method": "feature"})
    with pytest.raises(InputError, match="needs a YOLO teacher"):
        check_run("plain", plain, Teacher(model="retinanet"), tmp_path)
    check_run("default", Student(model="yolo11n", teacher="big"), Teacher(model="retinanet"), tmp_path)


def test_distilling_only_frozen_layers_is_refused(tmp_path):
    frozen = Student(model="yolo11n", teacher="big", distill={"method": "mgd"}, train={"freeze": ["backbone"]})
    with pytest.raises(InputError, match=r"`distill` has no gradient.*train\.freeze"):
        check_run("frozen", frozen, Teacher(model="yolo11n"), tmp_path)


def test_starting_weights_and_checkpoint_teachers_are_tried(tmp_path, write_checkpoint):
    write_checkpoint(tmp_path / "best.pt")
    check_run("tuned", Student(model="yolo11n", weights="best.pt", teacher="big"), Teacher(model="best.pt"), tmp_path)
    with pytest.raises(InputError, match=r"runs.tuned: weights: nothing in best.pt fits"):
        check_run("tuned", Run(model="yolo11s", weights="best.pt"), None, tmp_path)


def test_a_file_is_checked_again_once_edited(own_work):
    run = Run(model="net.yaml", plugin="blocks.py")
    check_run("mine", run, None, own_work)
    (own_work / "net.yaml").write_text("backbone: []")
    with pytest.raises(InputError, match="has no `backbone`"):
        check_run("mine", run, None, own_work)


def test_the_papers_models_are_checked_without_torch(run):
    script = """
import sys
from pathlib import Path
from detlab.study.schema import Student, Teacher
from detlab.train.feasibility import check_run
for model in ("yolo-ds-x", "yolo-dos", "yolo11n"):
    check_run("a", Student(model=model, laed=True, laed_groups=32, teacher="b"), Teacher(model="yolo11m"), Path())
print("torch" in sys.modules)
"""
    assert run(sys.executable, "-c", script).stdout == "False\n"


def check_study(root, train, **runs):
    study = Study(train=train, runs=runs, seeds=[0], teachers={}, students={}, targets={})
    for name, run in study.runs.items():
        check_run(name, run, None, root, study)


@pytest.mark.parametrize(
    ("model", "train", "message"),
    [
        ("retinanet", {"box": 5}, "train.box has no effect, since retinanet has its own losses"),
        ("faster-rcnn", {"cls": 2}, "train.cls has no effect"),
        ("faster-rcnn", {"dfl": 0}, "train.dfl has no effect"),
        ("yolo11n", {"optimizer": "muon", "warmup_bias_lr": 0.01}, "train.warmup_bias_lr has no effect"),
        ("yolo11n", {"optimizer": "adamw", "warmup_momentum": 0.5}, "train.warmup_momentum has no effect"),
    ],
)
def test_a_recipe_setting_that_a_run_ignores_may_be_inherited_but_not_set(tmp_path, model, train, message):
    check_study(tmp_path, train, other={"model": "yolo11n"}, mine={"model": model})
    with pytest.raises(InputError, match=f"^runs.mine: {message}"):
        check_study(tmp_path, {"cls": 1}, other={"model": "yolo11n"}, mine={"model": model, "train": train})


def test_a_loss_weight_that_no_run_reads_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"the study's train\.cls has no effect on any run"):
        check_study(tmp_path, {"cls": 1}, one={"model": "retinanet"}, two={"model": "faster-rcnn"})


def test_a_checkpoint_takes_no_recipe_but_its_size(tmp_path, write_checkpoint):
    write_checkpoint(tmp_path / "best.pt")
    check_run("big", Teacher(model="best.pt", train={"image_size": 320}), None, tmp_path)
    with pytest.raises(InputError, match=r"teachers\.big: train\.epochs has no effect, since a checkpoint is not"):
        check_run("big", Teacher(model="best.pt", train={"epochs": 5}), None, tmp_path)


def with_large_objects(count):
    """One 2000×1000 image with 200 objects, of which `count` are 1500 pixels wide, and 50 ignored regions as wide."""
    boxes = np.tile([0.0, 0, 1500, 20], (250, 1))
    boxes[count:200, 2] = 20
    columns = np.array([[2000, 1000]]), np.array([0, 250]), boxes, np.zeros(250, int), np.arange(250) >= 200
    return Dataset("yolo", ["a"], [0], {"train": Split(["a.jpg"], [""], ["a"], *columns, boxes[:, 2] * 20)})


@pytest.mark.parametrize(
    ("run", "size", "count", "refusal"),
    [
        ({"model": "drone-n"}, 640, 2, None),
        ({"model": "drone-n"}, 640, 3, r"448 pixels.* 3 of the 200 training objects \(1.5%\).*image_size to 576"),
        ({"model": "drone-n"}, 576, 3, None),
        ({"model": "yolo11n"}, 1280, 200, None),
        ({"model": "yolo11n"}, 1312, 200, "960 pixels"),
        ({"model": "yolo-dos", "levels": [4, 8]}, 640, 3, "240 pixels"),
        ({"model": "net.yaml", "plugin": "blocks.py"}, 640, 3, "240 pixels"),
        ({"model": "detlab-n", "levels": [4]}, 4096, 200, None),
        ({"model": "yolo26n"}, 4096, 200, None),
        ({"model": "retinanet"}, 4096, 200, None),
    ],
)
def test_a_head_must_reach_all_but_a_hundredth_of_the_objects(own_work, run, size, count, refusal):
    with pytest.raises(InputError, match=f"^runs.mine: .*{refusal}") if refusal else nullcontext():
        check_data("mine", Run(**run, train={"image_size": size}), with_large_objects(count), own_work)


@pytest.mark.parametrize(("model", "longest"), [("drone-n", 448), ("yolo11n", 960), ("detlab-n", 32768)])
@torch.no_grad()
def test_the_stated_limit_is_the_longest_box_that_the_head_can_give(make, model, longest):
    detector = make(model).eval()
    for level in detector.head.cv2:
        level[-1].bias.view(4, -1)[:, -1] = 100
    assert detector(torch.rand(1, 3, 64, 64))[:, 2:4].max() == detector.largest_box == longest
