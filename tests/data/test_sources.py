"""Several sources in one study."""

import shutil

import numpy as np
import pytest

from detlab.data.curation.data_card import DataCard
from detlab.data.formats import read_dataset
from detlab.data.formats.visdrone import CLASSES
from detlab.data.record import ANY_CLASS, Dataset
from detlab.errors import InputError
from detlab.stages import curate, fetch


def objects(dataset):
    """How many boxes each class has, in all splits."""
    labels = np.concatenate([split.labels[~split.ignored] for split in dataset.splits.values()])
    return dict(zip(dataset.classes, np.bincount(labels, minlength=len(dataset.classes)).tolist(), strict=True))


def test_aquarium_merged_with_bccd_goes_through_fetch_and_curate(samples, lab, study_of, team_database):
    study = study_of(
        samples / "aquarium/data.yaml",
        merge={"cells": {"source": str(samples / "bccd"), "class_map": {"Platelets": None, "RBC": "Jellyfish"}}},
        class_map={"penguin": "bird", "puffin": "bird"},
    )
    fetch.check(lab, study)
    fetch.run(lab, study)
    curate.run(lab, study)
    dataset, card = Dataset.load(lab.record), DataCard.read(lab.curated)
    fish, cells = (objects(read_dataset(samples / name).dataset) for name in ("aquarium", "bccd"))
    assert (sum(fish.values()), sum(cells.values())) == (3_324 + 909 + 584, 4_888)
    assert objects(Dataset.load(lab.curated / curate.UNCURATED)) == {
        "fish": fish["fish"],
        "jellyfish": fish["jellyfish"] + cells["RBC"],
        "bird": fish["penguin"] + fish["puffin"],
        **{name: fish[name] for name in ("shark", "starfish", "stingray")},
        "WBC": cells["WBC"],
    }
    assert [counts.images for counts in card.read_counts.values()] == [448 + 205, 127 + 87, 63 + 72]
    assert (dataset.format, len(dataset.splits["val"])) == ("yolo+voc", 127 + 87)
    assert all((lab.images(study.data) / file).is_file() for split in dataset.splits.values() for file in split.files)
    assert not fetch.pending(lab, study)


def test_bccd_goes_through_fetch_and_curate(samples, lab, study_of, team_database):
    fetch.run(lab, study := study_of(samples / "bccd"))
    curate.run(lab, study)
    dataset, card = Dataset.load(lab.record), DataCard.read(lab.curated)
    assert (dataset.format, len(dataset.splits["val"]), len(dataset.splits["test"])) == ("voc", 87, 72)
    assert sum(finding.count for finding in card.findings if finding.kind == "empty-box") == 2
    assert not (dataset.splits["train"].boxes[:, 2:] <= 0).any()


@pytest.fixture
def two(made):
    first, second = made.write("visdrone"), made.write("voc", {"train": {"e": [(5, 5, 9, 9, 8), (1, 1, 4, 4, 3)]}})
    with (first / "train/annotations/b.txt").open("a") as stream:
        stream.write("1,1,9,9,0,0,0,0\n")
    (second / "train/xml/e.xml").write_text((second / "train/xml/e.xml").read_text().replace("car", "Car"))
    return first, {"more": {"source": str(second)}}


@pytest.mark.parametrize("keep_copy", [False, True])
def test_a_second_source_adds_its_images_and_leaves_the_first_as_it_was(made, two, lab, study_of, keep_copy):
    alone, study = curate.preview(lab, study_of(two[0])), study_of(two[0], merge=two[1], keep_copy=keep_copy)
    fetch.run(lab, study)
    if keep_copy:
        shutil.rmtree(two[1]["more"]["source"])
        fetch.run(lab, study)
    both = curate.preview(lab, study)
    assert (both.format, both.classes, both.class_ids) == ("visdrone", CLASSES, alone.class_ids)
    assert both.splits["train"].files == ["+more/train/images/e.jpg", *alone.splits["train"].files]
    expected = made.plain(alone)
    expected["train"]["e"] = [(5, 5, 9, 9, 8), (1, 1, 4, 4, 3)]
    assert made.plain(both) == expected
    assert all((lab.images(study.data) / file).is_file() for file in both.splits["train"].files)


def test_a_class_map_renames_swaps_and_drops_and_keeps_ignored_regions(made, two, lab, study_of):
    mapping = {"car": "van", "van": "car", "pedestrian": None}
    dataset = curate.preview(lab, study_of(two[0], class_map=mapping))
    assert (dataset.classes[:4], dataset.class_ids[:4]) == (["people", "bicycle", "van", "car"], [2, 3, 4, 5])
    assert made.plain(dataset)["train"] == {
        "a": [(10, 20, 30, 15, 2)],
        "b": [(1, 1, 9, 9, ANY_CLASS)],
        "c": [(0, 0, 120, 80, 8)],
    }
    with pytest.raises(InputError, match=r"data\.merge\.more\.class_map: .* no class 'buss'\. Did you mean 'bus'"):
        curate.preview(lab, study_of(two[0], merge={"more": two[1]["more"] | {"class_map": {"buss": "car"}}}))


def test_a_validation_image_of_one_source_is_not_trained_on_from_another(two, made, lab, study_of):
    shutil.copy(two[0] / "val/images/d.jpg", made.folder / "voc/train/images/e.jpg")
    assert list(made.plain(curate.preview(lab, study_of(two[0], merge=two[1])))["train"]) == ["a", "b", "c"]


def test_each_source_has_its_own_place_on_a_machine(two, lab, study_of, tmp_path, monkeypatch):
    fetch.run(lab, study := study_of(two[0], merge=two[1]))
    shutil.move(two[1]["more"]["source"], tmp_path / "moved")
    assert not fetch.pending(lab, study) and "data.merge.more.source" in fetch.absent_source(lab, study)
    with pytest.raises(InputError, match="DETLAB_DATA_MORE"):
        curate.run(lab, study)
    monkeypatch.setenv("DETLAB_DATA_MORE", str(tmp_path / "moved"))
    assert not fetch.pending(lab, study) and fetch.absent_source(lab, study) is None
    assert (lab.images(study.data) / "+more/train/images/e.jpg").is_file()
