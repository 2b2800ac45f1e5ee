import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from detlab.data import mongodb
from detlab.data.curation.data_card import DataCard
from detlab.data.formats import read_dataset
from detlab.data.record import ANY_CLASS, Dataset, Detections
from detlab.errors import InputError
from detlab.files import path_digest
from detlab.stages import curate, fetch
from detlab.study.lab import Lab

pytestmark = pytest.mark.usefixtures("team_database")


def curated(lab, study):
    fetch.run(lab, study)
    curate.run(lab, study)
    return Dataset.load(lab.record), DataCard.read(lab.curated)


def tally(card):
    return {(finding.kind, finding.split, finding.action): finding.count for finding in card.findings}


def reopened(lab, study):
    return curate.catalogue_of(lab, study, lab.curated)


def test_the_real_sample_loses_its_known_faults_and_validation_stays(samples, lab, study_of):
    dataset, card = curated(lab, study_of(samples / "visdrone"))
    found = tally(card)
    assert found["empty-box", "train", "dropped"] == found["repeated-box", "train", "dropped"] == 2
    (leak,) = (finding for finding in card.findings if finding.kind == "flight-in-val")
    assert len({image.split("/")[-1][:7] for image in leak.images}) == 1
    # Of the two rows with no area, one is a car and one an ignored region.
    assert (card.kept_counts["train"].boxes, card.kept_counts["train"].ignored_regions) == (16_997 - 3, 389 - 1)
    assert dataset.splits["train"].ignored[dataset.splits["train"].labels == ANY_CLASS].sum() == 388
    truth = read_dataset(samples / "visdrone").dataset.splits["val"]
    for column in ("files", "boxes", "labels", "ignored", "areas"):
        np.testing.assert_array_equal(getattr(dataset.splits["val"], column), getattr(truth, column))
    assert card.pictures and all(Image.open(lab.curated / picture.file).width == 640 for picture in card.pictures)


def test_every_fault_is_fixed_in_training_only_and_counted(made, lab, study_of):
    car = (10, 20, 30, 15, 3)
    faulty = [car, car, (5, 5, 0, 9, 1), (200, 5, 9, 9, 1), (110, -5, 30, 15, 2), (*car[:4], 4)]
    truth = {
        "train": {"a": faulty, "bare": [], "twin": [car], "copy": [car], "near": [car], "clip1_1": [], "spy": []},
        "val": {"d": faulty, "e": [], "clip1_2": []},
        "test": {"t": [car], "u": []},
    }
    root = made.write("visdrone", truth)
    for source, target in {
        "train/bare": "train/twin",
        "val/d": "train/copy",
        "test/t": "train/spy",
        "val/e": "test/u",
    }.items():
        shutil.copy(*(root / f"{name.replace('/', '/images/')}.jpg" for name in (source, target)))
    Image.open(root / "val/images/e.jpg").save(root / "train/images/near.jpg", quality=60)
    study = study_of(root)
    dataset, card = curated(lab, study)

    fixed = [car, (110, 0, 10, 10, 2), (*car[:4], 4)]
    assert made.plain(dataset) == truth | {"train": {"a": fixed, "twin": [car], "clip1_1": []}}
    in_val = {(f"{kind}-box", "val", "reported"): 1 for kind in ("empty", "outside", "repeated", "overhanging")}
    dropped = ("empty-box", "outside-box", "repeated-box", "duplicate", "copy-of-val", "copy-of-test")
    assert tally(card) == in_val | {(kind, "train", "dropped"): 1 for kind in dropped} | {
        ("overhanging-box", "train", "clipped"): 1,
        ("resaved-val", "train", "dropped"): 1,
        ("flight-in-val", "train", "reported"): 1,
        ("copy-of-test", "val", "reported"): 1,
    }
    with curate.open_database(lab):
        samples = reopened(lab, study).samples
        for finding in card.findings:
            assert set(finding.images) <= set(samples.load_saved_view(finding.title).values("file"))
        (box,) = samples.load_saved_view("Boxes outside their image").first().truth.detections
        assert (box.label, box.bounding_box) == ("people", pytest.approx([200 / 120, 5 / 80, 9 / 120, 9 / 80]))
    dataset, card = curated(lab, study_of(root, allow_leaks=True))
    assert {"copy", "near"} < set(made.plain(dataset)["train"])
    assert tally(card)["near-val", "train", "reported"] == tally(card)["near-test", "train", "reported"] == 1


def test_the_same_data_gives_the_same_bytes_anywhere_and_needs_no_server(made, lab, study_of, tmp_path, monkeypatch):
    root = made.write("coco")
    curated(lab, study_of(root))
    before = psutil.Process().children()
    monkeypatch.delenv("FIFTYONE_DATABASE_URI")
    other = Lab(tmp_path / "other")
    curated(other, study_of(shutil.copytree(root, tmp_path / "elsewhere")))
    assert path_digest(other.curated) == path_digest(lab.curated)
    assert not (other.state / "fiftyone").exists()
    assert psutil.Process().children() == before


def test_broken_data_stops_curation_unless_training_images_may_be_skipped(made, lab, study_of):
    root = made.write("yolo")
    (root / "train/labels/a.txt").write_text("1 0.5 0.5 0.1 0.1\n1 60 40 12 8\n")
    (root / "train/images/b.jpg").write_bytes((root / "train/images/b.jpg").read_bytes()[:-400])
    with pytest.raises(InputError, match=r"(?s)train/labels/a\.txt:2: .*data\.skip_broken"):
        curated(lab, study_of(root))
    assert not lab.curated.exists()
    dataset, card = curated(lab, study_of(root, skip_broken=True))
    assert (list(made.plain(dataset)["train"]), tally(card)) == (["c"], {("broken", "train", "dropped"): 2})
    (root / "val/labels/d.txt").write_text("1 2\n")
    with pytest.raises(InputError, match=r"val/labels/d\.txt:1"):
        curated(lab, study_of(root, skip_broken=True))


def test_a_folder_with_no_validation_split_gets_one(made, lab, study_of):
    root = made.write("yolo", {"train": {f"clip{n // 2}_{n}": [(1, 1, 9, 9, 0)] for n in range(30)}})
    dataset, card = curated(lab, study_of(root))
    train, val = ({name.split("_")[0] for name in images} for images in made.plain(dataset).values())
    assert val and not train & val and len(train | val) == 15
    assert "no validation split" in card.notes[0]


def test_a_file_edited_or_gone_since_fetch_is_never_recorded(made, lab, study_of):
    study = study_of(root := made.write("yolo"))
    fetch.run(lab, study)
    (root / "train/labels/b.txt").write_text("1 0.5 0.5 0.1 0.1\n")
    with pytest.raises(InputError, match=r"b\.txt changed"):
        curate.run(lab, study)
    shutil.rmtree(root)
    with pytest.raises(InputError, match="is not on this machine"):
        curate.run(lab, study)


def test_tags_reach_the_exclusions_file_and_the_next_record(made, lab, study_of):
    study = study_of(made.write("visdrone"))
    lab.exclusions.write_text("\ufeff# blurred\r\ntrain\\images\\b.jpg\r\nval/images/d.jpg\r\n")
    before = curate.inputs(lab, study)
    dataset, card = curated(lab, study)
    assert list(made.plain(dataset)["train"]) == ["a", "c"]
    assert tally(card) == {("excluded", "train", "dropped"): 1, ("idle-exclusion", None, "reported"): 1}
    with curate.open_database(lab):
        from detlab.data.browse.app import Exclusions

        catalogue = reopened(lab, study)
        exclusions = Exclusions(catalogue, lab.exclusions)
        assert catalogue.samples.match_tags("exclude").values("file") == ["train/images/b.jpg"]
        catalogue.samples.untag_samples("exclude")
        catalogue.samples.select_by("file", ["train/images/c.jpg", "val/images/d.jpg"]).tag_samples("exclude")
        exclusions.save()
    assert lab.exclusions.read_text() == "# blurred\nval/images/d.jpg\ntrain/images/c.jpg\n"
    assert curate.inputs(lab, study) != before
    images = made.plain(curated(lab, study)[0])
    assert (list(images["train"]), list(images["val"])) == (["a", "b"], ["d"])


def test_predictions_are_shown_worst_first(made, lab, study_of):
    car = (10, 20, 30, 15, 3)
    root = made.write("visdrone", made.truth | {"val": {"d": [car], "e": [car], "f": [car]}})
    with (root / "val/annotations/d.txt").open("a") as stream:
        stream.write("60,0,60,80,0,0,0,0\n")
    study = study_of(root)
    dataset, _ = curated(lab, study)
    hit, stray, faint = [10, 20, 40, 35, 0.9, 3], [70, 5, 90, 25, 0.8, 1], [1, 1, 5, 5, 0.1, 1]
    found = Detections.gather([np.array([hit, stray, faint]), np.empty((0, 6)), np.array([stray])])
    with curate.open_database(lab):
        from detlab.data.browse.mistakes import show_predictions

        for confidence, false_in_d in ((0.25, 0), (0.05, 1)):
            view = show_predictions(reopened(lab, study), dataset, "my-run-0", found, confidence)
            columns = view.values(["file", "eval_my_run_0_fp", "eval_my_run_0_fn"])
            assert columns[0][0] == "val/images/f.jpg"
            mistakes = {file[-5]: (false, missed) for file, false, missed in zip(*columns, strict=True)}
            assert mistakes == {"f": (1, 1), "e": (0, 1), "d": (false_in_d, 0)}


def test_the_server_dies_with_a_killed_process(tmp_path):
    script = "import sys, pathlib; from detlab.data.mongodb import serving\n"
    script += "with serving(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    with psutil.Popen([sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        (server,) = owner.children()
        owner.kill()
    assert psutil.wait_procs([server], timeout=60)[1] == [] or server.status() == psutil.STATUS_ZOMBIE


def test_an_old_or_missing_mongod_gets_the_fix(tmp_path, monkeypatch):
    old = tmp_path / "mongod"
    old.write_text("#!/bin/sh\necho db version v5.0.1\n")
    old.chmod(0o755)
    assert not mongodb.works(old) and not mongodb.works(tmp_path / "none")
    monkeypatch.setattr(mongodb, "OLDEST", 999)
    with pytest.raises(InputError, match=r"python -m detlab\.data\.mongodb"), mongodb.serving(tmp_path):
        pass
