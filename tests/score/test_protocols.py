import json
import math
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detlab.cli.main import main
from detlab.data.formats import read_split
from detlab.data.record import ANY_CLASS, NO_CLASS, Dataset
from detlab.data.result_files import read_results
from detlab.score.evaluation import Evaluation
from detlab.score.matching import best_first, take
from detlab.score.protocols import PROTOCOLS, score

CLASSES = ["a", "b", "c"]
KNOWN = {
    "visdrone": (
        "visdrone/VisDrone2019-DET-val",
        "scoring/visdrone/detections",
        "AP 20.866373 AP50 38.211608 AP75 19.689886 AR1 0.689666 AR10 6.266211 AR100 39.200578 AR500 45.752756",
    ),
    "coco": (
        "scoring/coco/instances_val2014_100.json",
        "scoring/coco/instances_val2014_fakebbox100_results.json",
        "AP 50.458070 AP50 69.697272 AP75 57.298167 APs 58.562572 APm 51.939969 APl 50.139790 "
        "AR1 38.681278 AR10 59.367958 AR100 59.535298 ARs 63.981096 ARm 56.642060 ARl 56.429060",
    ),
}


@pytest.mark.parametrize("protocol", KNOWN)
def test_the_command_gives_the_official_scorers_answers(protocol, samples, run):
    truth, detections, answers = KNOWN[protocol]
    arguments = ["--truth", samples / truth, "--detections", samples / detections, "--protocol", protocol, "--json"]
    done = run("detlab", "score", *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    figures, words = json.loads(done.stdout), answers.split()
    assert [figures[name] for name in words[::2]] == pytest.approx([float(word) for word in words[1::2]], abs=1e-6)
    assert figures["protocol"] == protocol
    assert 0 < figures["per_class"]["car"] < 100
    assert " detlab.score.protocols\n" in done.stderr
    assert " torch\n" not in done.stderr


@pytest.fixture
def scene(truth_of, detections_of):
    """Boxes on a coarse grid, so that ties in IoU, IoUs at a threshold and halves to round are common."""

    def scene(seed, tied_scores=True):
        random = np.random.default_rng(seed)
        truth, found = [], []
        for _ in range(6):
            boxes = np.hstack([random.integers(-1, 9, (12, 2)) * 5, random.integers(2, 9, (12, 2)) * 5])
            labels = random.choice([0, 0, 0, 1, 1, 1, 2, ANY_CLASS, NO_CLASS], 12)
            kept = random.integers(13)
            truth.append(np.column_stack([boxes, labels, (random.random(12) < 0.1)])[:kept].tolist())
            guesses = np.repeat(boxes, 3, 0) + random.choice([0, 0, 0, 0.5, 2.5, -5], (36, 4))
            scores = random.integers(1, 9, 36) / 10 if tied_scores else random.random(36)
            found.append(
                np.column_stack([guesses, scores, np.repeat(labels, 3).clip(0)])[: random.integers(37)].tolist()
            )
        return truth_of(*truth, size=(60, 50)), detections_of(*found)

    return scene


def overlap(a, b):
    width, height = (max(0, min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    return width * height / (a[2] * a[3] + b[2] * b[3] - width * height)


def plain_visdrone(truth, found):
    """The toolkit's steps one by one, with a painted mask and every cap matched afresh."""
    images = []
    for image, (width, height) in enumerate(truth.sizes):
        own = truth.select([image])
        mask = np.zeros((height + 1, width + 1), bool)
        for left, top, w, h in own.boxes[own.labels == ANY_CLASS].clip(1).astype(int):
            mask[top : top + h + 1, left : left + w + 1] = True

        def stays(box, mask=mask):
            left, top, w, h = (max(1, math.floor(side + 0.5)) for side in box)
            return mask[top + 1 : top + h + 1, left + 1 : left + w + 1].sum() < w * h / 2

        rows = sorted(np.flatnonzero(found.images == image), key=lambda row: -found.scores[row])
        objects = [(b, label) for b, label, out in zip(own.boxes, own.labels, own.ignored, strict=True) if not out]
        images.append(([each for each in objects if stays(each[0])], [row for row in rows if stays(found.boxes[row])]))

    def figures(label, threshold, cap):
        outcomes, total = [], 0
        for objects, rows in images:
            free = [box for box, own in objects if own == label]
            total += len(free)
            for row in (row for row in rows[:cap] if found.labels[row] == label):
                best, at = max(((overlap(found.boxes[row], box), at) for at, box in enumerate(free)), default=(0, 0))
                outcomes.append((found.scores[row], best >= threshold))
                if best >= threshold:
                    del free[at]
        hits = [hit for _, hit in sorted(outcomes, key=lambda outcome: -outcome[0])]
        precision = [sum(hits[: n + 1]) / (n + 1) for n in range(len(hits))]
        return sum(max(precision[n:]) for n, hit in enumerate(hits) if hit) / total, sum(hits) / total

    votes = [label for objects, _ in images for label in {label for _, label in objects}]
    thresholds = [step / 100 for step in range(50, 100, 5)]
    table = {cap: {c: [figures(c, t, cap) for t in thresholds] for c in set(votes)} for cap in (1, 10, 100, 500)}
    means = {cap: 100 * np.mean([table[cap][label] for label in votes], 0) for cap in table}
    recalls = {f"AR{cap}": means[cap][:, 1].mean() for cap in table}
    return {"AP": means[500][:, 0].mean(), "AP50": means[500][0, 0], "AP75": means[500][5, 0]} | recalls


@pytest.mark.parametrize("seed", range(12))
def test_visdrone_equals_its_steps_done_plainly(seed, scene):
    truth, found = scene(seed)
    assert score(truth, found, CLASSES, "visdrone", "visdrone").summary == pytest.approx(plain_visdrone(truth, found))


VISDRONE_RULES = {
    "an IoU of exactly a half counts": ([(0, 0, 10, 10, 0)], [(0, 0, 5, 10, 0.9, 0)], 100),
    "a tie goes to the later box": (
        [(0, 0, 10, 10, 0), (4, 0, 10, 10, 0)],
        [(2, 0, 10, 10, 0.9, 0), (5, 0, 10, 10, 0.8, 0)],
        50,
    ),
    "unsorted rows are sorted": ([(0, 0, 10, 10, 0)], [(50, 50, 9, 9, 0.1, 0), (0, 0, 10, 10, 0.9, 0)], 100),
    "others shield nothing": (
        [(0, 0, 10, 10, 0), (50, 50, 10, 10, NO_CLASS)],
        [(50, 50, 10, 10, 0.9, 0), (0, 0, 10, 10, 0.8, 0)],
        50,
    ),
    # The region covers columns 50 to 70. From 45, columns 46 to 53 have four in it; from 44, three.
    "a half rounds away from zero, into the region": (
        [(0, 0, 10, 10, 0), (50, 50, 20, 20, ANY_CLASS)],
        [(44.5, 55, 8, 8, 0.9, 0), (0, 0, 10, 10, 0.8, 0)],
        100,
    ),
    "less than a half rounds down, out of it": (
        [(0, 0, 10, 10, 0), (50, 50, 20, 20, ANY_CLASS)],
        [(44.49, 55, 8, 8, 0.9, 0), (0, 0, 10, 10, 0.8, 0)],
        50,
    ),
    "the cap is over all classes": ([(0, 0, 10, 10, 0)], [*[(50, 50, 9, 9, 0.9, 1)] * 500, (0, 0, 10, 10, 0.1, 0)], 0),
}


@pytest.mark.parametrize("rule", VISDRONE_RULES)
def test_visdrone_keeps_the_toolkits_rule(rule, truth_of, detections_of):
    truth, found, expected = VISDRONE_RULES[rule]
    scores = score(truth_of(truth), detections_of(found), CLASSES, "visdrone", "visdrone")
    assert scores.summary["AP50"] == pytest.approx(expected)


def pycocotools_figures(truth, found, class_count, caps):
    rows = [
        {"image_id": truth.ids[truth.owners[row]], "category_id": label, "bbox": truth.boxes[row].tolist()}
        | {"area": truth.areas[row], "iscrowd": int(truth.ignored[row])}
        for row in range(len(truth.boxes))
        for label in range(class_count)
        if truth.labels[row] in (label, ANY_CLASS)
    ]
    dataset = COCO()
    dataset.dataset = {
        "images": [{"id": id} for id in truth.ids],
        "categories": [{"id": label} for label in range(class_count)],
        "annotations": [row | {"id": id} for id, row in enumerate(rows, 1)],
    }
    dataset.createIndex()
    results = [
        {"image_id": truth.ids[image], "category_id": label, "bbox": box.tolist(), "score": confidence}
        for image, box, confidence, label in zip(*vars(found).values(), strict=True)
    ]
    evaluation = COCOeval(dataset, dataset.loadRes(results), "bbox")
    evaluation.params.maxDets = caps
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    names = ["AP", "AP50", "AP75", "APs", "APm", "APl", *(f"AR{cap}" for cap in caps), "ARs", "ARm", "ARl"]
    figures = {name: None if value < 0 else 100 * value for name, value in zip(names, evaluation.stats, strict=True)}
    # Its summary looks for AP at a cap of 100 only.
    precision = evaluation.eval["precision"][..., 0, -1]
    return figures | {"AP": 100 * precision[precision > -1].mean()}


@pytest.mark.parametrize("seed", range(12))
def test_coco_equals_pycocotools_with_crowds_and_ties(seed, scene):
    truth, found = scene(seed)
    truth = replace(truth, ids=[7, 30, 0, 4, 100, 9] if seed % 2 else list("cafbed"))
    expected = pycocotools_figures(truth, found, 3, [1, 10, 100])
    assert score(truth, found, CLASSES, "coco", "coco").summary == pytest.approx(expected)


@pytest.fixture(scope="module")
def real(samples):
    dataset, _ = read_split(samples / KNOWN["visdrone"][0])
    truth = dataset.splits["val"]
    return truth, read_results(samples / KNOWN["visdrone"][1], truth, dataset.class_ids).detections, dataset.classes


def test_coco_on_visdrone_takes_regions_as_crowds(real):
    truth, found, classes = real
    truth, found = truth.select(range(30)), take(found, found.images < 30)
    expected, ours = (
        pycocotools_figures(truth, found, 10, [1, 10, 500]),
        score(truth, found, classes, "coco", "visdrone"),
    )
    assert {name: ours.summary[name] for name in expected} == pytest.approx(expected)


def test_cocos_cap_is_500_on_visdrone_and_100_elsewhere(truth_of, detections_of):
    truth, found = truth_of([(0, 0, 9, 9, 0)]), detections_of([*[(50, 50, 9, 9, 0.9, 0)] * 199, (0, 0, 9, 9, 0.1, 0)])
    figures = [score(truth, found, CLASSES, "coco", format).summary["AP"] for format in ("visdrone", "coco")]
    assert figures == pytest.approx([100 / 200, 0])


def validator_figures(truth, found, classes, folder):
    import torch
    from ultralytics.models.yolo.detect import DetectionValidator
    from ultralytics.utils.metrics import ap_per_class

    def tensors(boxes, labels):
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        return {"bboxes": torch.tensor(corners, dtype=torch.float32), "cls": torch.tensor(labels)}

    validator, found, hits = DetectionValidator(save_dir=folder), best_first(found), []
    for image in range(len(truth)):
        rows, own = found.images == image, (truth.owners == image) & ~truth.ignored
        pair = tensors(found.boxes[rows], found.labels[rows]), tensors(truth.boxes[own], truth.labels[own])
        hits.append(validator._process_batch(*pair)["tp"])
    _, _, precision, recall, _, areas, labels, *_ = ap_per_class(
        np.concatenate(hits), found.scores, found.labels, truth.labels[~truth.ignored]
    )
    figures = {"AP": areas, "AP50": areas[:, 0], "AP75": areas[:, 5], "precision": precision, "recall": recall}
    per_class = dict.fromkeys(classes) | {classes[label]: 100 * areas[at].mean() for at, label in enumerate(labels)}
    return {name: 100 * values.mean() for name, values in figures.items()}, per_class


@pytest.mark.parametrize("seed", [*range(12), "real"])
def test_ultralytics_equals_its_validator(seed, scene, request, tmp_path):
    # The validator ranks equal confidences in no fixed order.
    truth, found, classes = request.getfixturevalue("real") if seed == "real" else (*scene(seed, False), CLASSES)
    summary, per_class = validator_figures(truth, found, classes, tmp_path)
    ours = score(truth, found, classes, "ultralytics", "visdrone")
    assert ours.summary == pytest.approx(summary, abs=1e-6)
    assert ours.per_class == pytest.approx(per_class, abs=1e-6)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_detections_score_zero_and_no_objects_have_no_score(protocol, truth_of, detections_of):
    nothing_found = score(truth_of([(0, 0, 9, 9, 1)]), detections_of([]), CLASSES, protocol, "coco")
    assert (nothing_found.summary["AP"], nothing_found.per_class) == (0, {"a": None, "b": 0, "c": None})
    nothing_there = score(truth_of([]), detections_of([(0, 0, 9, 9, 0.5, 1)]), CLASSES, protocol, "coco")
    assert set(nothing_there.summary.values()) == {None}


def test_classes_of_one_name_keep_their_own_scores(truth_of, detections_of):
    truth, found = truth_of([(0, 0, 9, 9, 0), (20, 0, 9, 9, 1)]), detections_of([(0, 0, 9, 9, 0.5, 0)])
    assert score(truth, found, ["car", "car"], "visdrone", "coco").per_class == {"car (0)": 100, "car (1)": 0}


@pytest.mark.parametrize(("protocol", "cap", "capped"), [("coco", 100, 100 * 13 / 101), ("visdrone", 500, 62.5)])
def test_a_cap_that_holds_a_score_down_is_named_beside_the_score_without_it(samples, capsys, protocol, cap, capped):
    case = samples / "ordinary-cases/dense-cap"
    command = ["score", "--truth", case / "truth.json", "--detections", case / "found.json", "--protocol", protocol]
    assert main([*map(str, command), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["AP"] == pytest.approx(capped)
    assert result["caps"] == [{"setting": "protocol", "limit": cap, "images": 1, "AP_without": pytest.approx(100)}]
    assert main(list(map(str, command))) == 0
    assert f"cap of {cap} detections limits this score" in capsys.readouterr().out


def test_a_cap_is_named_only_where_it_costs_something(truth_of, detections_of):
    boxes = [(column * 5, row * 5, 4, 4) for row in range(9) for column in range(10)]
    truth = truth_of([(*box, 0) for box in boxes])
    found = detections_of([(*box, 0.9, 0) for box in boxes] + [(80, 80, 9, 9, 0.1, 0)] * 50)
    dataset = Dataset("coco", ["a"], [1], {})
    assert Evaluation.match(dataset, truth, ["a"], found, "coco", max_detections=140).scores().caps == []
    kept = take(found, np.arange(60))
    (cap,) = Evaluation.match(dataset, truth, ["a"], kept, "coco", max_detections=60).scores().caps
    assert (cap.setting, cap.limit, cap.images) == ("max_detections", 60, 1)
