"""`publish` and the review, in a real MLflow store, on models that release 0.1.0 trained."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from detlab.data.curation.data_card import DataCard, Finding
from detlab.data.record import Dataset
from detlab.data.sources.demo import generate
from detlab.deploy.inference.evaluation import evaluate, open_stored
from detlab.errors import InputError
from detlab.files import read_json, remove, value_digest, write_json, write_text
from detlab.models.model_card import WEIGHTS, ModelCard
from detlab.report.closing import closing_lines
from detlab.report.results import Results
from detlab.score.result import RunResult
from detlab.stages import publish
from detlab.study.lab import Lab
from detlab.study.reading import read_study
from detlab.tracking.registry.review import promote, review
from detlab.tracking.registry.review_card import render
from detlab.tracking.registry.versions import RECORD, open_registry
from detlab.tracking.runs.writing import with_valid_keys

RELEASED = Path(__file__).parents[1] / "released/0.1.0"


def keep_class_outputs(folder, rows):
    with safe_open(folder / WEIGHTS, "np") as file:
        weights, metadata = {key: file.get_tensor(key) for key in list(file.keys())}, file.metadata()
    kept = {key: value[rows] if "cv3.0.2." in key else value for key, value in weights.items()}
    save_file(kept, folder / WEIGHTS, metadata)


class Finished:
    """A lab whose results are put in place as the stages before `publish` would leave them."""

    def __init__(self, root):
        self.lab = Lab(root)

    @property
    def study(self):
        return read_study(self.lab.params)

    def put(self, source="plain-0", names=("plain",), classes=None, key=None, findings=(), **registry):
        """`classes` maps those that the model keeps to their new names."""
        lab, dataset = self.lab, Dataset.load(self.lab.record)
        study = {"name": "kept", "seeds": [0], "teachers": {}, "students": {}, "targets": {}, "registry": registry}
        study["data"] = {"source": "demo", "demo": {"train": 64, "val": 8, "size": 64}}
        write_json(lab.params, study | {"runs": {name: {"model": "yolo11n"} for name in names}})
        if not (images := lab.images(self.study.data)).exists():
            generate(images, self.study.data.demo)
        DataCard(format="visdrone", read_counts={}, kept_counts={}, notes=[], findings=findings, pictures=[]).write(
            lab.curated
        )
        remove(lab.models)
        for name in names:
            card = ModelCard.read(folder := shutil.copytree(RELEASED / source, lab.models / f"{name}-0"))
            card.origin.run, card.origin.key = name, key or value_digest([source, classes])
            if classes:
                keep_class_outputs(folder, rows := [card.classes.index(own) for own in classes])
                card.classes, card.class_ids = list(classes.values()), [card.class_ids[row] for row in rows]
            card.write(folder)
            scores = evaluate(open_stored(folder), dataset, images, self.study.evaluate).all_scores()
            sizes = dict.fromkeys(("parameters", "parameters_deployed", "gflops", "gflops_deployed"), 1)
            RunResult(key="", name=name, seed=0, teacher=None, protocol="visdrone", val=scores, **sizes).write(
                lab.scores / folder.name
            )
        results = read_json(RELEASED / "results.json")
        (export,) = results["exports"]
        export |= {"run": names[-1], "file": None, "onnx": None}
        write_json(lab.reports / "results.json", results | {"choice": {"run": names[-1], "seed": 0}})
        write_text(lab.reports / "index.html", repr([source, names, classes, key, findings, scores]))
        for folder in ("tables", "figures"):
            write_text(lab.reports / folder / "file", "")

    def publish(self, *arguments, **settings):
        self.put(*arguments, **settings)
        publish.run(self.lab, self.study)

    def change_data(self, **changes):
        replace(Dataset.load(self.lab.record), **changes).save(self.lab.record)

    def open(self):
        return open_registry(self.lab, self.study)

    def review(self):
        with self.open() as registry:
            return review(self.lab, self.study, registry)

    def promote(self, reason=None):
        with self.open() as registry:
            promote(registry, review(self.lab, self.study, registry), reason)

    def trainings(self):
        with self.open() as registry:
            experiment = registry.client.get_experiment_by_name("kept").experiment_id
            runs = registry.client.search_runs([experiment], order_by=["start_time ASC"])
        return [run for run in runs if run.info.run_name != "report"]

    def registered(self):
        with self.open() as registry:
            return registry.numbers(), registry.aliases


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    results = Finished(tmp_path_factory.mktemp("publish") / "lab")
    results.lab.curated.mkdir(parents=True)
    shutil.copyfile(RELEASED / "record.npz", results.lab.record)
    results.publish()
    assert results.review().challenger_evidence.accuracy.AP > 60
    results.promote()
    return results


@pytest.fixture
def results(first, tmp_path):
    """A copy of a lab whose champion is version 1. Its store has to follow the move."""
    return Finished(shutil.copytree(first.lab.root, tmp_path / "lab"))


@pytest.fixture(scope="module")
def classes():
    return {name: name for name in Dataset.load(RELEASED / "record.npz").classes}


UNCHANGED = (["1"], {"challenger": "1", "champion": "1"})


def failures(reviewed):
    return {check.name: check.detail for check in reviewed.failed}


def test_a_new_name_a_corrected_label_or_a_test_split_adds_no_run_and_no_version(results):
    (before,) = results.trainings()
    splits = Dataset.load(results.lab.record).splits
    splits["val"].boxes[:4, 2] *= 2
    results.change_data(splits=splits | {"test": splits["val"]})
    results.publish(names=["renamed", "twin"])
    (after,) = results.trainings()
    assert (after.info.run_id, after.info.run_name) == (before.info.run_id, "renamed-0")
    assert after.data.tags["detlab.names"] == "renamed, twin"
    assert after.data.metrics["AP"] < before.data.metrics["AP"]
    assert results.registered() == UNCHANGED
    assert results.review().challenger_evidence.run == "twin"


def test_identical_weights_are_one_version_and_other_weights_are_another_run(results):
    results.publish(key="another-training")
    assert (len(results.trainings()), results.registered()) == (2, UNCHANGED)
    results.publish("teacher", key="another-training")
    assert (len(results.trainings()), results.registered()[0]) == (3, ["1", "2"])


def test_the_runs_and_versions_of_the_first_release_are_recognised(results):
    (run,) = results.trainings()
    with results.open() as registry:
        client, old = registry.client, read_json(RELEASED / "evidence.json")
        client.set_tag(run.info.run_id, "detlab.identity", f"plain-0:{run.data.tags['detlab.identity']}")
        client.delete_tag(run.info.run_id, "detlab.weights")
        client.delete_model_version_tag("kept", "1", "detlab.model")
        client.set_model_version_tag("kept", "1", "detlab.identity", old["identity"])
        registry.version("1").write(RECORD, json.dumps(old))
    results.publish(names=["renamed"])
    assert [one.info.run_id for one in results.trainings()] == [run.info.run_id]
    assert results.registered() == UNCHANGED
    assert [decision.action for decision in results.review().decisions] == ["promote"]


def test_a_champion_keeps_its_score_when_the_classes_are_spelt_otherwise(results, classes):
    champion = results.review().champion_evidence.accuracy.AP
    results.change_data(classes=[name.title() for name in classes])
    # Its classes are named in the wrong order, so it finds next to nothing.
    results.publish("teacher", classes=dict(zip(classes, [name.title() for name in reversed(classes)], strict=True)))
    reviewed = results.review()
    assert pytest.approx(champion) == reviewed.comparison.champion.AP
    assert "AP" in failures(reviewed)
    assert "classes" not in failures(reviewed)
    with pytest.raises(InputError, match="was not promoted"):
        results.promote()


def test_a_lost_class_fails_and_an_added_class_is_no_gain(results, classes):
    scores = results.review().champion_evidence.accuracy.per_class
    lost = max(scores, key=lambda name: scores[name] or 0)
    results.publish(classes={name: name for name in classes if name != lost}, min_gain=-1)
    assert failures(results.review()) == {"classes": f"lacks the champion's '{lost}'"}

    results.promote("The class is no longer needed")
    results.publish()
    reviewed = results.review()
    assert (reviewed.challenger, reviewed.champion) == ("1", "2")
    assert failures(reviewed) == {"AP": "+0.00; more than 0"}
    assert f"without '{lost}'" in render(reviewed)


def test_the_card_names_copies_of_validation_images(results):
    findings = [
        *Finding.of_images("resaved-val", "Saved again", "train", "dropped", {"a.jpg": "is a copy of v.png"}),
        *Finding.of_images("near-val", "Near duplicates", "train", "reported", {"b.jpg": "looks like v.png"}),
        *Finding.of_images("duplicate", "Exact duplicates", "train", "dropped", {"c.jpg": "is a copy of d.jpg"}),
    ]
    results.publish("teacher", findings=findings)
    with results.open() as registry:
        card = registry.client.get_model_version("kept", "2").description
    assert all(part in card for part in ("a.jpg: is a copy of v.png", "b.jpg", "its scores may be too high"))
    assert "c.jpg" not in card


def test_classes_that_differ_only_in_punctuation_keep_their_own_metrics(results, classes):
    scores = results.review().champion_evidence.accuracy.per_class
    found = [name for name in classes if scores[name]]
    names = classes | {found[0]: "a<b", found[1]: "a>b"}
    results.change_data(classes=list(names.values()))
    results.publish(classes=names)
    metrics = results.trainings()[-1].data.metrics
    logged = [value for key, value in metrics.items() if key.startswith("class/a_b")]
    assert sorted(logged) == pytest.approx(sorted(scores[name] for name in found[:2]))
    assert {"a_c", "a_b"} < set(with_valid_keys({"a&c": 1, "a<b": 2, "a_b": 3}))


def test_an_idle_publish_needs_no_mlflow_prints_the_result_and_notices_a_deleted_run(results, run):
    assert not publish.pending(results.lab, results.study)
    idle = run(sys.executable, "-c", f"{STAGE}; import sys; print(*sys.modules)", cwd=results.lab.root)
    *printed, modules = idle.stdout.splitlines()
    assert printed == "\n".join(closing_lines(Results.read(results.lab.reports))).splitlines() != []
    assert not {"mlflow", "torch"} & set(modules.split())

    (training,) = results.trainings()
    with results.open() as registry:
        registry.client.delete_run(training.info.run_id)
    assert publish.pending(results.lab, results.study)


STAGE = (
    "from pathlib import Path; from detlab.stages import publish; from detlab.study import lab, reading; "
    "here = lab.Lab(Path.cwd()); publish.run(here, reading.read_study(here.params))"
)


def test_an_experiment_logs_its_run_and_only_a_later_repro_registers_it(results, run, monkeypatch):
    root, settings = (
        results.lab.root,
        {"auto_promote": True, "min_gain": -100, "max_class_drop": None, "max_small_drop": None},
    )
    for name in ("GIT_AUTHOR", "GIT_COMMITTER"):
        monkeypatch.setenv(f"{name}_NAME", "Test")
        monkeypatch.setenv(f"{name}_EMAIL", "test@example.com")
    write_json(root / "dvc.yaml", {"stages": {"publish": {"cmd": f'python -c "{STAGE}"', "always_changed": True}}})
    write_text(root / ".gitignore", ".detlab\n")
    write_text(root / ".dvc/config", "[core]\nanalytics = false\ncheck_update = false\n")
    write_text(root / ".dvc/.gitignore", "tmp\ncache\n")
    run("git", "init", cwd=root)
    for name, commands in {
        "here": [[]],
        "temporary": [["--temp"]],
        "queued": [["--queue"], ["--run-all"]],
    }.items():
        results.put("teacher", key=name, **settings)
        run("git", "add", "--all", cwd=root)
        run("git", "commit", "-m", name, cwd=root)
        for options in commands:
            run("dvc", "exp", "run", "--name", name, *options, cwd=root)
        assert results.trainings()[-1].data.tags["detlab.experiment"] == name
        assert results.registered() == UNCHANGED
    publish.run(results.lab, results.study)
    assert (len(results.trainings()), results.registered()) == (4, (["1", "2"], {"challenger": "2", "champion": "2"}))
