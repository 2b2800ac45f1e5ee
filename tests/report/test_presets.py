import io
from functools import cache

import pytest
import torch

from detlab.errors import InputError
from detlab.models.build import build
from detlab.study.grid import add_grid, keep_tables
from detlab.study.model import ModelSettings
from detlab.study.presets import presets
from detlab.study.reading import read_document, read_study, validate, yaml
from detlab.study.schema import Study
from detlab.train.distill.pairing import pair_maps
from detlab.train.feasibility import check_run

PAPERS = ("yolo-dos", "yolo-ds")


def dumped(document):
    yaml().dump(document, text := io.StringIO())
    return text.getvalue()


def study_of(document):
    return validate(Study, yaml().load(dumped(document)), "params.yaml")


@pytest.mark.parametrize("name", PAPERS)
def test_every_published_row_is_run_once_and_compared_as_the_paper_does(name):
    study = read_study(presets()[name])
    for key, published in study.paper.tables.items():
        table = study.tables[key]
        assert set(published.rows) == set(table.members)
        assert all(table.baseline_of(row) == (published.rows[row].against or published.baseline) for row in table.rows)
    settings = [run.model_dump_json() for run in (study.runs | study.students).values()]
    assert len(set(settings)) == len(settings)
    tabled = {member for table in study.tables.values() for member in table.members}
    assert tabled == {*study.runs, *study.students}
    assert set(study.teachers) == {student.teacher for student in study.students.values()}


@cache
@torch.no_grad()
def built(architecture):
    """The shape of a prediction, and the strides. Many rows share an architecture."""
    detector = build(ModelSettings.model_validate_json(architecture), 3).eval()
    return detector(torch.rand(1, 3, 64, 64)).shape[:2], detector.shapes.strides()


@pytest.mark.parametrize("name", [*PAPERS, "custom", "visdrone-small"])
def test_every_rows_model_builds(name, tmp_path):
    study, strides = read_study(presets()[name]), {}
    for row, run in study.all_runs.items():
        shape, strides[row] = built(run.architecture.model_dump_json(exclude={"loss", "nwd_constant", "inner_ratio"}))
        assert shape == (1, 4 + 3), row
        teacher = getattr(run, "teacher", None)
        if teacher:
            assert pair_maps(strides[row], strides[teacher], run.distill.terms[0].parts), row
        # Without this, the check would download starting weights.
        offline = run.model_copy(update={"pretrained": False, "weights": None})
        check_run(row, offline, study.teachers.get(teacher), tmp_path, study)


@pytest.mark.parametrize("name", PAPERS)
def test_any_table_can_be_kept_alone(name):
    for key, table in read_study(presets()[name]).tables.items():
        document = read_document(presets()[name])
        keep_tables(document, [key])
        study = study_of(document)
        assert {*study.runs, *study.students} == set(table.members)
        assert set(study.teachers) == {student.teacher for student in study.students.values()}
        assert (list(study.tables), len(study.paper.tables) > 1) == ([key], True)


def test_an_unknown_table_is_refused_with_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'losses'"):
        keep_tables(read_document(presets()["yolo-dos"]), ["loses"])


COMMENTED = """\
# The head.
seeds: [0]
teachers:
  big: {model: yolo11s}
runs:
  base:  # The baseline.
    model: yolo11n
    train: {epochs: 3}
  other: {model: yolo11n, loss: shape-nwd, train: {epochs: 3}}  # Tried before.

# About students.
students: {}  # None yet.

# About targets.
targets: {}
"""


def test_grid_adds_runs_and_a_table_keeps_comments_and_reuses_what_is_there(tmp_path, run):
    (tmp_path / "params.yaml").write_text(COMMENTED)
    (tmp_path / "dvc.yaml").touch()
    run("detlab", "grid", "loss=ciou,shape-nwd", "train.lr=0.01,2e-2", "--base=base", "--table=tried", cwd=tmp_path)
    run("detlab", "grid", "teacher=big", "distill.alpha=0.5", "--base=base", "--table=taught", cwd=tmp_path)
    study, text = read_study(tmp_path / "params.yaml"), (tmp_path / "params.yaml").read_text()
    assert study.tables["tried"].rows == ["base-loss-ciou-lr-0_02", "other", "base-loss-shape-nwd-lr-0_02"]
    new = study.runs["base-loss-shape-nwd-lr-0_02"]
    assert (new.loss, new.train.lr, new.train.epochs, study.runs["base"].train.lr) == ("shape-nwd", 0.02, 3, 0.01)
    assert study.students["base-teacher-big-alpha-0_5"].distill.alpha == 0.5
    assert [line.partition("#")[2] for line in text.splitlines() if "#" in line] == [
        line.partition("#")[2] for line in COMMENTED.splitlines() if "#" in line
    ]
    assert "# About students.\nstudents:" in text
    assert "# About targets.\ntargets:" in text


@pytest.mark.parametrize(
    ("axes", "base", "message"),
    [
        (["los=ciou"], "base", "Did you mean 'loss'"),
        (["loss=nwd"], "base", "'nwd' is not built in"),
        (["loss"], "base", "KEY=A,B"),
        (["loss=ciou"], "base", "the same as 'base'"),
        (["loss=ciou", "loss=shape-nwd"], "base", "given twice"),
        (["teacher=bog"], "base", "Did you mean 'big'"),
        (["dsg=true"], "bass", "Did you mean 'base'"),
    ],
)
def test_a_faulty_grid_is_refused_by_name_and_changes_nothing(axes, base, message, tmp_path):
    (params := tmp_path / "params.yaml").write_text(COMMENTED)
    with pytest.raises(InputError, match=message):
        add_grid(params, axes, base, "new")
    assert params.read_text() == COMMENTED


@pytest.mark.parametrize(
    "runs",
    [
        "runs:\n    dos:\n        model: yolo-dos",
        "runs: {dos: {model: yolo-dos}}\ntables: {}\n",
        "runs:\r\n  # The first.\r\n  dos: &dos {model: yolo-dos}\r\n  too: {<<: *dos, laed: false}\r\n\r\n",
    ],
)
def test_a_grid_takes_lists_as_values_in_any_layout(runs, tmp_path):
    (params := tmp_path / "params.yaml").write_text(
        f"seeds: [0]\nteachers: {{}}\nstudents: {{}}\ntargets: {{}}\n{runs}"
    )
    assert add_grid(params, ["levels=[4,16,32],[8,16,32]"], "dos", "1") == {"dos-levels-8-16-32": True}
    study = read_study(params)
    assert (study.runs["dos-levels-8-16-32"].levels, study.tables["1"].baseline) == ([8, 16, 32], "dos")
