"""Where detlab's source lies in the lab, it is the user's own code."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import detlab

STUDY = """
seeds: [0]
teachers:
  teacher: {model: yolo11s}
runs:
  plain: {model: yolo11n}
  nwd: {model: yolo11n, loss: shape-nwd}
  dos: {model: yolo-dos, loss: ciou}
  gated: {model: yolo-ds-n, train: {optimizer: muon}}
students:
  taught: {model: yolo11n, teacher: teacher}
targets: {}
"""
EVERY_RUN = {"teacher", "plain", "nwd", "dos", "gated", "taught"}
DESCRIBE = """
import json
from detlab.data.cache import ImageCache
from detlab.stages import inputs
from detlab.study.lab import Lab
from detlab.study.reading import read_study
from types import SimpleNamespace
import numpy

lab = Lab.find()
study = read_study(lab.params)
pixels = ImageCache(SimpleNamespace(sizes=numpy.empty((0, 2))), lab.root, (64, 64)).folder.name
print(json.dumps({name: inputs.describe(lab, study, "train", name) for name in study.all_runs} | {"pixels": pixels}))
"""


@pytest.fixture(scope="module")
def changed_by(new_lab):
    """Edits files of a checkout, and gives the runs whose DVC dependency then differs."""
    lab = new_lab(STUDY)
    package = shutil.copytree(Path(detlab.__file__).parent, lab.root / "src/detlab")
    lab.env["PYTHONPATH"] = str(package.parent)

    def describe():
        return json.loads(lab(sys.executable, "-c", DESCRIBE).stdout)

    before = describe()

    def changed_by(edit, *patterns):
        originals = {file: file.read_text() for pattern in patterns for file in package.glob(pattern)}
        for file, text in originals.items():
            file.write_text(edit(text))
        assert any(file.read_text() != text for file, text in originals.items())
        after = describe()
        for file, text in originals.items():
            file.write_text(text)
        return {name for name in before if before[name] != after[name]}

    return changed_by


def test_comments_and_docstrings_retrain_nothing(changed_by):
    assert changed_by(lambda text: "# A comment\n" + text.replace('"""', '"""Reworded. ', 1), "**/*.py") == set()


@pytest.mark.parametrize(
    ("pattern", "runs"),
    [
        ("train/losses/**/shape_nwd.py", {"nwd"}),
        ("models/yolo_dos/psienet.py", {"dos"}),
        ("models/yolo_ds.py", {"gated"}),
        ("train/muon.py", {"gated"}),
        ("train/distill/channelwise.py", {"taught"}),
        ("train/distill/mgd.py", set()),
        ("train/losses/assigner.py", EVERY_RUN),
        ("data/images.py", EVERY_RUN | {"pixels"}),
        ("models/torchvision_detectors/*.py", set()),
        ("models/built_in.py", set()),
        ("[rsd][ec][pol]*/**/*.py", set()),  # report, score and deploy
    ],
)
def test_a_statement_retrains_the_runs_that_use_it(changed_by, pattern, runs):
    assert changed_by(lambda text: text + "\nEDITED = True\n", pattern) == runs


def test_a_new_setting_retrains_nothing_and_a_changed_default_retrains_what_inherits_it(changed_by):
    new = "    novelty: int = 3\n    epochs: int"
    assert changed_by(lambda text: text.replace("    epochs: int", new, 1), "study/train.py") == set()
    assert changed_by(lambda text: text.replace("Field(100,", "Field(99,"), "study/train.py") == EVERY_RUN
