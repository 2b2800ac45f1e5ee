"""Making a lab, switching its study, and refusing a wrong one."""

import json

import pytest

from detlab.study.presets import SHIPPED, presets
from detlab.study.reading import read_study
from detlab.study.reference import reference


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("train.epocs=3", ["params.yaml:3: train.epocs", "Did you mean 'epochs'?"]),
        ("students.of-first.teacher=frist", ["students.of-first.teacher", "'frist'", "Did you mean 'first'?"]),
        ("data={source: no/such/folder}", ["no/such/folder"]),
        ("runs.plain.model=yolo1n", ["runs.plain", "yolo11n"]),
        ("runs.plain.plugin=gone.py", ["gone.py"]),
    ],
)
def test_a_faulty_study_is_refused_by_name_before_any_work(new_lab, change, named):
    lab = new_lab()
    lab.set(change)
    refusals = lab("detlab", "plan", status=2).stderr, lab("dvc", "repro", status=255).stderr
    for message in refusals:
        assert all(words in message for words in named) and "Traceback" not in message
    assert not (lab.root / "data").exists()


def test_init_applies_the_data_and_settings_and_commits(run, tmp_path):
    (tmp_path / "my data").mkdir()
    run(
        "detlab",
        "init",
        "lab",
        "--study",
        "demo",
        "--data",
        "my data",
        "--set",
        "train.lr=1e-3",
        "--set",
        "seeds=[4]",
        cwd=tmp_path,
    )
    study = read_study(tmp_path / "lab/params.yaml")
    assert (study.data.source, study.train.lr, study.seeds) == (str(tmp_path / "my data"), 0.001, [4])
    assert "# every run inherits" in (tmp_path / "lab/params.yaml").read_text()
    assert run("git", "status", "--porcelain", cwd=tmp_path / "lab").stdout == ""


def test_init_joins_the_repository_that_it_is_in_and_commits_only_its_own_files(run, tmp_path):
    run("git", "init", cwd=tmp_path)
    (tmp_path / "staged.txt").write_text("not ready")
    run("git", "add", "staged.txt", cwd=tmp_path)
    run("detlab", "init", "studies/first", cwd=tmp_path)
    assert not (tmp_path / "studies/first/.git").exists()
    assert run("git", "status", "--porcelain", cwd=tmp_path).stdout == "A  staged.txt\n"
    run("dvc", "repro", "check", cwd=tmp_path / "studies/first")
    assert "to run  teacher@" in run("detlab", "plan", cwd=tmp_path / "studies/first/runs").stdout


def test_init_writes_nothing_when_it_refuses(run, tmp_path):
    assert "Did you mean 'demo'?" in run("detlab", "init", tmp_path / "lab", "--study", "dmo", status=2).stderr
    assert "train.epochs" in run("detlab", "init", tmp_path / "lab", "--set", "train.epochs=many", status=2).stderr
    assert not (tmp_path / "lab").exists()
    (tmp_path / "notes.txt").write_text("mine")
    assert "is not empty" in run("detlab", "init", tmp_path, status=2).stderr


def test_use_never_overwrites_unsaved_edits(new_lab):
    lab = new_lab()
    lab("detlab", "use", "yolo-dos")
    lab("detlab", "use", "demo")
    lab.set("train.epochs=77")
    assert "not committed" in lab("detlab", "use", "yolo-ds", status=2).stderr
    assert read_study(lab.root / "params.yaml").train.epochs == 77
    lab("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Keep", "params.yaml")
    lab("detlab", "use", "yolo-ds")
    assert read_study(lab.root / "params.yaml").name == "yolo-ds"


def test_a_fresh_clone_holds_the_demo(run):
    committed = run("git", "show", "HEAD:params.yaml", cwd=SHIPPED).stdout
    assert committed == run("git", "show", "HEAD:pipelines/demo.yaml", cwd=SHIPPED).stdout


@pytest.mark.parametrize("name", presets())
def test_every_preset_is_a_valid_study(name):
    assert read_study(presets()[name]).name == name


def test_doctor_names_a_truncated_dvc_lock_and_its_fix(new_lab):
    lab = new_lab()
    (lab.root / ".dvc/tmp").mkdir()
    (lab.root / ".dvc/tmp/rwlock").write_text('{"write": {"runs/')
    checks = {
        check["name"]: check for check in json.loads(lab("detlab", "doctor", "--json", status=1).stdout)["checks"]
    }
    assert checks["MongoDB"]["ok"] and checks["PyTorch"]["ok"]
    assert not checks["DVC's lock"]["ok"] and "Delete it" in checks["DVC's lock"]["detail"]


def test_the_study_reference_is_the_schemas():
    assert (SHIPPED / "docs/study.md").read_text() == reference(), "run `make docs`"
