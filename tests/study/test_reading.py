import pytest
from hypothesis import given
from hypothesis import strategies as st

from detlab.errors import InputError
from detlab.stages.recipe import first_defaults, flat_settings
from detlab.study.presets import compose
from detlab.study.reading import read_study, validate, yaml
from detlab.study.schema import Student
from detlab.study.train import TrainSettings

STUDY = """seeds: [0, 1]
train: {epochs: 5, lr: 1e-3}
teachers:
  big: {model: yolo11m, train: {epochs: 9}}
runs:
  small: {model: yolo11n}
students:
  taught: {model: yolo11n, teacher: big}
targets: {}
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "params.yaml"

    def read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_study(path)

    return read


def test_runs_inherit_the_recipe_and_teachers_train_once(read):
    study = read(STUDY)
    assert [(job.stage, job.run.train.epochs, job.run.train.lr) for job in study.jobs] == [
        ("teacher@big", 9, 0.001),
        ("train@small-0", 5, 0.001),
        ("train@small-1", 5, 0.001),
        ("distill@taught-0", 5, 0.001),
        ("distill@taught-1", 5, 0.001),
    ]


@pytest.mark.parametrize("saved", [STUDY.replace("\n", "\r\n"), "\ufeff" + STUDY, STUDY.rstrip(), "---\n" + STUDY])
def test_a_file_as_editors_save_it_reads_the_same(read, saved):
    assert read(saved) == read(STUDY)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs: 5", "epochs: many", r"^params.yaml:2: train.epochs: .*integer.*'many'\.$"),
        ("epochs: 5", "epochs: true", r"params.yaml:2: train.epochs"),
        ("epochs: 9", "epoch: 9", r"params.yaml:4: teachers.big.train.epoch: .*Did you mean 'epochs'"),
        ("small:", "small.v2:", r"params.yaml:6: runs.small.v2: .*not a valid name"),
        ("small:", "'a; rm':", r"not a valid name"),
        ("small:", "big:", r"runs.big: this name is also under 'teachers'"),
        ("[0, 1]", "[1, 1]", r"listed twice"),
        ("[0, 1]", "[]", r"params.yaml:1: seeds"),
        ("targets: {}", "", r"targets: this key is missing"),
        ("targets: {}", "targets: {}\nseeds: [3]", r"duplicate key"),
        ("targets: {}", "targets: {}\nexports: [smal]", r"exports: there is no run 'smal'. Did you mean 'small'"),
        ("targets: {}", "targets: {}\nformat: 2", r"newer detlab"),
        ("lr: 1e-3", "micro_batch: 5", r"micro_batch 5 must divide batch 16"),
    ],
)
def test_a_fault_is_refused_with_its_place(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(STUDY.replace(old, new))


@given(
    st.integers(0, len(STUDY)), st.integers(0, 6), st.binary(max_size=6) | st.sampled_from([b"[]", b"~", b"*a", b": "])
)
def test_any_damage_gives_a_study_or_a_message(read, place, cut, noise):
    try:
        assert read(STUDY.encode()[:place] + noise + STUDY.encode()[place + cut :]).seeds
    except InputError as error:
        assert "params.yaml" in str(error)


def test_a_fault_in_the_shared_recipe_is_named_once_and_not_for_each_run():
    with pytest.raises(InputError) as refusal:
        compose("visdrone-small", assignments=["train.micro_batch=3"])
    assert str(refusal.value).count("must divide") == 1


def test_a_crop_is_never_larger_than_the_image():
    assert [TrainSettings(image_size=side, crop=256).window for side in (128, 640)] == [128, 256]


def test_every_setting_has_its_first_default_on_record():
    """Add a new setting to that file, and never change a line of it: every stored model's identity rests on them."""
    settings = flat_settings(Student(model="yolo11n", teacher="any"))
    assert {key for key, _, _ in settings} - {"model"} == first_defaults().keys()


@pytest.mark.parametrize(("text", "layers"), [("[0, 1, 4]", [0, 1, 4]), ("0", []), ("2", [0, 1]), ("neck", ["neck"])])
def test_frozen_layers_are_read_from_yaml(text, layers):
    assert validate(TrainSettings, yaml().load(f"freeze: {text}"), "params.yaml").freeze == layers
