"""From the report back to the exported file: every threshold on the page gives the figures beside it."""

import html
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest

import detlab
from benchmarks import simulation
from detlab.cli.main import main
from detlab.models.model_card import ModelCard, Origin
from detlab.report.closing import closing_lines
from detlab.report.results import Results
from detlab.stages import benchmark, evaluate, export, identity, report


def iou(first, second):
    shared = np.prod((np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0))
    return shared / (np.prod(first[2:] - first[:2]) + np.prod(second[2:] - second[:2]) - shared)


def precision_and_recall(found, val, labels):
    """Counted box by box, with none of detlab's scoring."""
    right = made = 0
    for image, boxes in enumerate(found):
        rows = val.rows(image)
        corners = np.hstack([val.boxes[rows, :2], val.boxes[rows, :2] + val.boxes[rows, 2:]])
        free = list(zip(corners, val.labels[rows], strict=True))
        for box in boxes[np.isin(boxes[:, 5], labels)]:
            overlaps = [iou(box[:4], true) * (label == box[5]) for true, label in free]
            made += 1
            if max(overlaps, default=0) >= 0.5:
                right += 1
                free.pop(np.argmax(overlaps))
    return [f"{100 * right / made:.1f}", f"{100 * right / np.isin(val.labels, labels).sum():.1f}"]


def test_each_printed_threshold_gives_its_precision_and_recall_on_the_shipped_file(world, make_lab, monkeypatch):
    lab, study = make_lab({"cpu": {"runtime": "onnxruntime"}})
    # Some labels are removed and some moved, so that the model makes errors at every confidence.
    whole, random = world.dataset.splits["val"], np.random.default_rng(0)
    val = whole.select(range(len(whole)), random.random(len(whole.labels)) > 0.15)
    val = replace(val, boxes=val.boxes + np.outer(random.random(len(val.labels)) < 0.15, [9, 0, 0, 0]))
    simulation.record(lab, replace(world.dataset, splits=world.dataset.splits | {"val": val}))
    (job,) = study.jobs
    origin = Origin(run="spot", seed=0, key=identity.key(lab, study, job), data="", code="", settings={})
    ModelCard.read(lab.model(job)).model_copy(update={"origin": origin}).write(lab.model(job))
    evaluate.run(lab, study)
    export.run(lab, study)
    benchmark.run(lab, study, "cpu")
    monkeypatch.chdir(lab.root)

    thresholds = set()
    for goal in ({}, {"min_recall": 30}):
        report.run(*make_lab({"cpu": {"runtime": "onnxruntime"}}, operating_point=goal))
        page, results = (lab.reports / "index.html").read_text(), Results.read(lab.reports)
        table = page.partition('id="sheet-thresholds-spot"')[2].partition("</table>")[0].partition("<tbody>")[2]
        rows = [re.findall("<span>(.*?)</span>", row) for row in table.split("</tr>")[:-1]]
        assert [html.unescape(row[0]) for row in rows] == ["all classes", *world.dataset.classes]
        for labels, (_, _, confidence, precision, recall, _) in zip([[0, 1], [0], [1]], rows, strict=True):
            predictor = detlab.load(results.ship.file, confidence=float(confidence))
            found = [
                np.column_stack([each.boxes, each.scores, each.labels])
                for each in predictor.predict(world.images / "val")
            ]
            assert precision_and_recall(found, val, labels) == [precision, recall]
            thresholds.add(confidence)
        ship = results.ship
        assert [ship.confidence, ship.precision, ship.recall] == pytest.approx(
            [float(x) for x in rows[0][2:5]], abs=0.05
        )
        assert "Confidence {} gives precision {}% and recall {}%".format(*rows[0][2:5]) in closing_lines(results)[2]
    assert len(thresholds) > 3
    # The labels that were removed are found again.
    removed = {
        file for file, had, has in zip(val.files, np.diff(whole.starts), np.diff(val.starts), strict=True) if has < had
    }
    assert set() < {error.file for error in results.errors.label_errors} <= removed
    assert 'id="figure-label-error-0"' in page

    command = shlex.split(re.search('class="command"><code>(.*?)</code>', page)[1])
    assert command[-2:] == ["--confidence", rows[0][2]]
    main([str(world.images / "val") if word == "IMAGES" else word for word in command[1:]] + ["--out", "predicted"])
    assert any((lab.root / "predicted").iterdir())
