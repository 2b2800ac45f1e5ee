"""A model is scored by the names of its classes, and in the same way wherever it is scored."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import detlab
from detlab.deploy.export.forms import Form
from detlab.deploy.inference.evaluation import evaluate, open_stored
from detlab.deploy.runtimes import open_runner
from detlab.deploy.runtimes.base import Options
from detlab.files import read_json, write_json
from detlab.models import stored
from detlab.stages.evaluate import Scorer, model_digest
from detlab.stages.training_curve import curve_scorer
from detlab.study.evaluate import EvaluateSettings


def scores_of(world, model, dataset=None, **settings):
    return evaluate(open_stored(model), dataset or world.dataset, world.images, EvaluateSettings(**settings)).scores()


def with_classes(world, folder, outputs, names):
    """The trained model, with these of its class outputs under these names."""
    detector, card = stored.load(world.model, trust=True)
    rows = [0, 1, 2, 3, *(4 + output for output in outputs)]
    detector.out.weight.data, detector.out.bias.data = detector.out.weight.data[rows], detector.out.bias.data[rows]
    card = card.model_copy(update={"classes": names, "class_ids": list(range(len(names)))})
    stored.save(folder, detector, card, world.model.parent)
    return folder


def test_the_order_and_case_of_a_models_classes_do_not_change_its_score(world, tmp_path):
    red, blue = world.dataset.classes
    expected = scores_of(world, world.model)
    assert expected.summary["AP50"] > 85 and expected.notes == []
    backwards = scores_of(world, with_classes(world, tmp_path, [1, 0], [blue, red.upper()]))
    assert backwards.summary == pytest.approx(expected.summary, abs=0.01)


def test_a_model_of_80_classes_is_scored_on_those_that_the_dataset_has(world, tmp_path):
    red, blue = world.dataset.classes
    others = [f"other {number}" for number in range(79)]
    # The other classes fire on every object, and would fill the 20 places.
    scores = scores_of(world, with_classes(world, tmp_path, [0] * 79 + [1], [*others, blue]), max_detections=20)
    alone = scores_of(world, world.model).per_class[blue]
    assert scores.per_class == {red: None, blue: pytest.approx(alone, abs=0.01)}
    assert scores.summary["AP"] == pytest.approx(alone, abs=0.01)
    assert (scores.missing_classes, scores.extra_classes, scores.not_scored) == ([red], others, None)
    assert "Scored on 1 of 2 classes" in scores.notes[0]


def test_an_export_with_nms_is_matched_by_name_too(world):
    red, blue = world.dataset.classes
    runner = open_runner(world.export(Form("onnx", nms=True)), Options())
    renamed = replace(world.dataset, classes=["green", blue])
    scores = evaluate(runner, renamed, world.images, EvaluateSettings()).scores()
    assert scores.summary["AP"] == pytest.approx(scores_of(world, world.model).per_class[blue], abs=0.1)
    assert (scores.missing_classes, scores.extra_classes) == (["green"], [red])


def test_a_model_with_no_class_in_common_is_not_scored(world):
    dataset = replace(world.dataset, classes=["cat", "dog"])
    for scores in evaluate(open_stored(world.model), dataset, world.images, EvaluateSettings()).all_scores().values():
        assert set(scores.summary.values()) == {None}
        assert "'cat', 'dog'" in scores.not_scored


def test_the_training_curve_is_the_score_under_the_studys_settings(world):
    dataset, detector = replace(world.dataset, format="visdrone"), stored.load(world.model, trust=True)[0]
    curves = []
    for settings in ({}, {"protocol": "coco"}, {"confidence": 0.9}):
        curves.append(curve_scorer(dataset, world.images, EvaluateSettings(**settings), 64)(detector)["val/AP"])
        assert curves[-1] == scores_of(world, world.model, dataset, **settings).summary["AP"]
    assert len(set(curves)) == 3


def test_the_same_pass_gives_the_boxes_that_predict_gives(world):
    runner = open_runner(world.export(), Options())
    found = evaluate(runner, world.dataset, world.images, EvaluateSettings(), predictions=True)
    predicted = detlab.load(world.export(), confidence=0.001).predict(world.images / "val")
    np.testing.assert_array_equal(found.predictions.scores, np.concatenate([one.scores for one in predicted]))
    assert len(found.detections.scores) > len(found.predictions.scores)


def test_scores_are_kept_for_the_same_model_and_made_again_after_a_corrected_label(world, make_lab, tmp_path):
    lab, study = make_lab({})
    (job,) = study.jobs
    before, file = Scorer(lab, study).key(job), lab.model(job) / "model.json"
    origin = {"run": "renamed", "seed": 0, "key": "k", "data": "d", "code": "c", "settings": {}}
    write_json(file, read_json(file) | {"origin": origin})
    assert Scorer(lab, study).key(job) == before

    val = world.dataset.splits["val"]
    corrected = replace(val, labels=np.append(1 - val.labels[0], val.labels[1:]))
    replace(world.dataset, splits=world.dataset.splits | {"val": corrected}).save(lab.record)
    assert Scorer(lab, study).key(job) != before

    for change in ({"classes": world.dataset.classes[::-1]}, {"image_size": 96}):
        other = shutil.copytree(world.model, tmp_path / next(iter(change)))
        write_json(other / "model.json", read_json(file) | change)
        assert model_digest(other) != model_digest(world.model)
