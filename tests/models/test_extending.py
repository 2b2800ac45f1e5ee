"""docs/extending.md as a reader would follow it, and the faults that a plugin can have."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import torch

from detlab.cli.main import main
from detlab.data.sources.demo import generate
from detlab.errors import InputError
from detlab.models import stored
from detlab.models.build import build
from detlab.selftest.stock import read_hashed
from detlab.study.data import DemoSettings
from detlab.study.reading import read_study
from detlab.study.schema import Run, Student, Teacher
from detlab.train.feasibility import check_run
from detlab.train.trainer import Trainer

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
FILES = {name: text for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", PAGE, re.DOTALL)}
GRIDS = {command.split()[-1]: command for command in re.findall(r"^\$ detlab (grid .*)", PAGE, re.MULTILINE)}
REST_OF_STUDY = """
seeds: [0]
students: {}
targets: {}
train: {epochs: 1, image_size: 64, batch: 4, nominal_batch: 4, warmup_epochs: 0, precision: fp32}
"""


@pytest.fixture
def lab(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "params.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1] + REST_OF_STUDY)
    (tmp_path / "dvc.yaml").touch()
    yield tmp_path
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes") / "demo"
    generate(folder, DemoSettings(train=4, val=2, size=64))
    return read_hashed(folder), folder


def test_each_example_is_under_thirty_lines_and_has_a_grid():
    plugins = {name: text for name, text in FILES.items() if name.endswith(".py")}
    assert len(plugins) == len(GRIDS) == 5
    for name, text in plugins.items():
        assert len(text.splitlines()) < 30, name
        assert any(f"plugin={name}" in command for command in GRIDS.values())


@pytest.mark.parametrize("table", GRIDS)
def test_an_examples_grid_trains_runs_that_differ_and_can_be_stored(lab, scenes, card, calibrate, monkeypatch, table):
    monkeypatch.chdir(lab)
    assert main(shlex.split(GRIDS[table])) == 0
    monkeypatch.chdir(lab.parent)  # A plugin's path starts at the lab, wherever the process is.
    study, (dataset, images), found = read_study(lab / "params.yaml"), scenes, []
    for row in study.tables[table].rows:
        (job,) = study.jobs_of(row)
        teacher_run = study.teachers.get(job.teacher)
        check_run(row, job.run, teacher_run, lab, study)
        torch.manual_seed(0)
        teacher = teacher_run and calibrate(build(teacher_run, len(dataset.classes)))
        trainer = Trainer(job, build(job.run, len(dataset.classes), lab), teacher, dataset, images, root=lab)
        (lab / "state" / row).mkdir(parents=True)
        (epoch,) = trainer.train(lab / "state" / row)
        found.append(epoch[{"losses": "loss/box", "distillation": "loss/distill"}.get(table, "loss/cls")])
    assert len(found) == len(set(found)) == 2

    trained, folder = trainer.model, lab / "stored"
    stored.save(folder, trained, card(classes=dataset.classes, **job.run.architecture.model_dump()), lab)
    is_built_by_plugin = table in ("detector", "block")
    assert (folder / ("plugin.py" if is_built_by_plugin else "training_plugin.py")).read_text() == FILES[job.run.plugin]
    if is_built_by_plugin:
        with pytest.raises(InputError, match="trust"):
            stored.load(folder)
    else:
        (folder / "training_plugin.py").write_text("raise SystemExit")
    loaded, _ = stored.load(folder, trust=is_built_by_plugin)
    torch.testing.assert_close(loaded.state_dict(), trained.state_dict(), rtol=0, atol=0)


LOSS, METHOD = {"loss": "power-iou"}, {"teacher": "big", "distill": {"method": "cwd"}}
STEP, MODEL = {"train": {"augmentations": {"cutout": True}}}, {"model": "plain"}
RETURN = "return 1 - iou.clamp(min=1e-6) ** power"


@pytest.mark.parametrize(
    ("file", "settings", "old", "new", "message"),
    [
        ("power_iou.py", LOSS, RETURN, "return (1 - iou)[:, None]", r"loss: it gave shape \(\d+, 1\)"),
        ("power_iou.py", LOSS, RETURN, "return (1 - iou).mean()", r"loss: it gave shape \(\)"),
        ("power_iou.py", LOSS, RETURN, "return 1 - iou.detach()", "`box` has no gradient"),
        ("power_iou.py", LOSS, RETURN, "return (-iou).log()", "`box` is nan"),
        ("power_iou.py", LOSS, RETURN, "return (iou - iou.detach()).sqrt()", "the gradient is not finite"),
        ("power_iou.py", LOSS, RETURN, "return 1 - iou / iou.max()", r"with no objects fails \(power_iou.py:11\)"),
        ("power_iou.py", LOSS | {"options": {"pover": 2}}, "", "", "options.pover: no model"),
        ("power_iou.py", {"loss": "power-io"}, "", "", "no loss 'power-io'. Did you mean 'power-iou'"),
        ("power_iou.py", {}, '"power-iou"', '"ciou"', "'ciou', which is a built-in loss"),
        ("power_iou.py", LOSS, '("power-iou")', "", "register_loss needs a name"),
        ("cwd.py", METHOD, "align(own)", "own", r"a training step fails \(cwd.py:\d+\)"),
        ("cwd.py", METHOD, "align(own)", "align(own.detach())", "`distill` has no gradient"),
        ("cwd.py", METHOD, "sum(2).mean()", "sum((1, 2))", r"distill.method: it gave shape \(2,\)"),
        ("cwd.py", METHOD, '"cwd"', '"cvd"', "there is no distiller 'cwd'"),
        ("cutout.py", STEP, "return sample", "", "train.augmentations.cutout"),
        ("plain.py", MODEL, "(8, 16, 32)", "(4, 8, 16)", "its `shapes` say"),
        ("plain.py", MODEL, "x = self.stem(images)", "x = self.stem(images).relu_().sigmoid().add_(1)", "inplace"),
        ("plain.py", MODEL, "    def maps", "    def fold(self):\n        1 / 0\n\n    def maps", "cannot predict"),
        ("plain.py", MODEL | {"backbone": "timm/resnet18"}, "", "", "plain builds its own"),
        ("blocks.py", {"options": {"reduction": 2}}, "reduction", "ratio", "options.reduction"),
    ],
)
def test_a_faulty_plugin_is_refused_before_training(lab, file, settings, old, new, message):
    assert old in FILES[file]
    (lab / "mine.yaml").write_text(FILES["net.yaml"].replace("Squeeze", "nn.Identity"))
    (lab / file).write_text(FILES[file].replace(old, new))
    model = "net.yaml" if file == "blocks.py" else "mine.yaml"
    run = (Student if "teacher" in settings else Run)(**{"model": model, "plugin": file} | settings)
    with pytest.raises(InputError, match=f"^(runs|students).mine: .*{message}"):
        check_run("mine", run, Teacher(model="plain", plugin="plain.py") if "teacher" in settings else None, lab)


def test_a_detector_that_cannot_teach_is_refused_only_as_a_teacher(lab):
    (lab / "plain.py").write_text(FILES["plain.py"].replace(", neck=True", "").replace(" if neck else []", ""))
    check_run("big", teacher := Teacher(model="plain", plugin="plain.py"), None, lab)
    with pytest.raises(InputError, match=r"students\.mine: .*unexpected keyword argument 'neck'"):
        check_run("mine", Student(model="net.yaml", plugin="blocks.py", teacher="big"), teacher, lab)


def test_one_file_registers_parts_of_every_kind_even_under_one_python_name(lab):
    scores = """
@detlab.register_distiller("scores")
def power_iou(student, teacher, softness=1):
    levels = zip(student.class_logits(), teacher.class_logits())
    return sum(F.binary_cross_entropy_with_logits(own, (target / softness).sigmoid()) for own, target in levels)
"""
    (lab / "all.py").write_text("\n".join(text for name, text in FILES.items() if name.endswith(".py")) + scores)
    options = {"width": 8, "power": 2, "softness": 2}
    run = Student(plugin="all.py", teacher="big", distill={"method": "scores"}, options=options, **MODEL | LOSS | STEP)
    check_run("mine", run, Teacher(model="net.yaml", plugin="all.py"), lab)
    with pytest.raises(InputError, match=r"options\.temperature"):
        check_run("mine", run.model_copy(update={"options": {"temperature": 2}}), Teacher(model="yolo11n"), lab)


def test_a_run_imports_the_optional_modules_that_it_names_and_no_others(run):
    script = """
import sys
from detlab.study.schema import Run, Student
from detlab.train import parts
student = Student(
    model="yolo-ds-n", loss="inner-ciou", laed=True, teacher="t", distill={"method": "feature"},
    train={"optimizer": "muon", "augmentations": {"rotate": True}, "image_size": 64},
)
named = parts.modules_of(student)
assert "torch" not in sys.modules
addresses = [*parts.BUILDERS.values(), *parts.BOX_LOSSES.values(), *parts._DISTILLERS.values(), parts.TIMM_YOLO]
optional = {address.partition(":")[0] for address in [*addresses, *parts.AUGMENTATIONS.values()]} | set(named)
import detlab.train.trainer, detlab.models.stored, detlab.train.trial
print(*sorted(optional & set(sys.modules)))
detlab.train.trial.try_run(student, Run(model="yolov8n"), None)
print(*named)
print(*sorted(optional & set(sys.modules) | {"detlab.train.muon"}))  # The trial has no optimiser.
"""
    expected = "models.stock_yolo models.yolo_dos.laed models.yolo_ds train.augment.rotate train.distill.feature"
    expected += " train.losses.inner_ciou train.muon"
    assert run(sys.executable, "-c", script).stdout.replace("detlab.", "").splitlines() == ["", expected, expected]
