import numpy as np
import pytest

from detlab.data.curation import splits
from detlab.data.curation.near_duplicates import NEAR, nearest_alike
from detlab.data.formats import read_dataset
from detlab.data.naming import flight_of, split_of
from detlab.data.record import Dataset, Split
from detlab.errors import InputError
from detlab.study.data import DataSettings, SubsetSettings


def named(files):
    none, count = np.zeros(0, int), len(files)
    split = Split(
        files, files, files, np.ones((count, 2)), np.zeros(count + 1, int), np.zeros((0, 4)), none, none, none
    )
    return Dataset("yolo", ["car"], [0], {"train": split})


def held_out(files, **settings):
    return set(splits.with_validation(named(files), DataSettings(**settings)).splits["val"].files)


@pytest.mark.parametrize(
    ("file", "flight"),
    [
        ("x/images/0000315_02801_d_0000515.jpg", "0000315"),
        ("images/harbour_mp4-0012_jpg.rf.0a1b.jpg", "harbour_mp4"),
        ("images/harbour_frame_0012.png", "harbour"),
        ("images/north_video3_0012.png", "north_video3"),
        ("MVI_20011/img00001.jpg", "MVI_20011"),
        ("seq7/img1/000001.jpg", "seq7"),
        ("images/task4/frame_000012.PNG", "images/task4/frame"),
        ("images/cat_jpg.rf.0a1b.jpg", "cat_jpg"),
        ("images/IMG_0012.jpg", None),
        ("images/david2_0012.jpg", None),
        ("val2014/COCO_val2014_000000000042.jpg", None),
    ],
)
def test_flights_are_told_from_names(file, flight):
    assert flight_of(file) == flight


def test_the_innermost_whole_word_names_the_split():
    paths = ["annotations_trainval2017/instances_val2017.json", "VisDrone2019-DET-test-dev", "interval/latest"]
    assert [split_of(path) for path in paths] == ["val", "test", None]


def test_a_made_split_keeps_flights_whole_and_never_moves_an_image():
    files = [f"{flight:07}_{frame:05}_d_{frame:07}.jpg" for frame in range(4) for flight in range(300)]
    files += [f"lone{index}.jpg" for index in range(400)]
    val = held_out(files)
    assert len(val) / len(files) == pytest.approx(0.2, abs=0.05)
    assert not {file[:7] for file in val if "_d_" in file} & {file[:7] for file in set(files) - val}
    assert held_out(files[::3]) == val & set(files[::3])
    assert held_out(files, split={"seed": 1}) != val


def test_one_video_is_split_only_when_asked():
    frames = [f"images/frame_{index:06}.jpg" for index in range(50)]
    with pytest.raises(InputError, match=r"data\.flight"):
        held_out(frames)
    assert 0 < len(held_out(frames, flight="(.+)")) < 25


def test_a_larger_subset_holds_the_smaller():
    dataset = named([f"{index}.jpg" for index in range(100)])
    small, large, other = (
        set(splits.subset(dataset, SubsetSettings(images=count, seed=seed)).splits["train"].files)
        for count, seed in ((10, 0), (30, 0), (10, 1))
    )
    assert len(small) == 10 and small < large and small != other


def test_a_subset_of_classes_keeps_their_ids_and_every_validation_image(made):
    whole = read_dataset(made.write("visdrone")).dataset
    part = splits.subset(whole, SubsetSettings(classes=["motor", "pedestrian"]))
    assert (part.classes, part.class_ids) == (["pedestrian", "motor"], [1, 10])
    assert made.plain(part) == {"train": {"a": [(50, 5, 7, 61, 0)], "c": [(0, 0, 120, 80, 1)]}, "val": {"d": []}}
    with pytest.raises(InputError, match="Did you mean 'motor'"):
        splits.subset(whole, SubsetSettings(classes=["motors"]))


def test_the_index_finds_what_comparing_every_pair_finds():
    random = np.random.default_rng(0)
    theirs = random.integers(0, 2**64, 200, np.uint64).tolist()
    ours = [value ^ sum(1 << int(bit) for bit in random.choice(64, random.integers(8), False)) for value in theirs]
    pairs = {i: j for i, a in enumerate(ours) for j, b in enumerate(theirs) if (a ^ b).bit_count() <= NEAR}
    assert 50 < len(pairs) < 200
    assert nearest_alike(ours, theirs) == pairs
    assert nearest_alike([], theirs) == {}
