import numpy as np
import pytest

from detlab.data.record import ANY_CLASS
from detlab.score.error_analysis import analyse, outcome_at
from detlab.score.examples import choose, crop_around

CLASSES = ["car", "van", "bus"]


def test_a_worked_example_gives_its_threshold_curve_and_confusions(truth_of, detections_of):
    cars = [(0, 0, 10, 10, 0), (20, 0, 10, 10, 0), (40, 0, 10, 10, 0)]
    truth = truth_of([*cars, (0, 20, 10, 10, 1), (20, 20, 10, 10, 1), (60, 60, 40, 40, ANY_CLASS)])
    found = detections_of(
        [
            (70, 70, 10, 10, 0.95, 0),  # In the ignored region.
            (0, 0, 10, 10, 0.9, 0),
            (0, 20, 10, 10, 0.8, 0),  # A van taken for a car.
            (20, 0, 10, 10, 0.7, 0),
            (0, 40, 10, 10, 0.2, 0),
            (0, 60, 10, 10, 0.6, 1),
        ]
    )
    seen = analyse(truth, found, CLASSES)
    car, van, bus = seen.classes
    assert car.confidence == 0.45
    assert [car.precision[recall] for recall in (0, 33, 34, 66, 67)] == [100, 100, 66.67, 66.67, 0]
    assert (van.confidence, bus.precision) == (0.25, [])
    assert seen.confusion == [(0, 0, 2), (0, 3, 1), (1, 0, 1), (1, 3, 1), (3, 1, 1)]
    outcome = outcome_at(truth, found, np.array([0.45, 0.25, 0.25]))
    assert (outcome.right.tolist(), outcome.missed.sum()) == ([True, False, True, False], 3)


OBJECTS = [(0, 0, 10, 10, 0), (30, 0, 10, 10, 0), (60, 0, 10, 10, 1)]
RIGHT = [(0, 0, 10, 10, 0.8, 0), (60, 0, 10, 10, 0.8, 1)]


@pytest.mark.parametrize(
    ("error", "boxes"),
    [
        ("misses", []),
        ("classification", [(30, 0, 10, 10, 0.7, 1)]),
        ("localisation", [(35, 0, 10, 10, 0.7, 0)]),
        ("duplicates", [(30, 0, 10, 10, 0.7, 0), (1, 0, 10, 10, 0.75, 0)]),
        ("background", [(30, 0, 10, 10, 0.7, 0), (50, 50, 10, 10, 0.75, 0)]),
    ],
)
def test_one_error_is_put_down_to_its_type_and_fixing_it_gains_all_that_is_lost(error, boxes, truth_of, detections_of):
    seen = analyse(truth_of(OBJECTS), detections_of([*RIGHT, *boxes]), CLASSES)
    assert seen.AP50 < 95
    assert seen.lost == pytest.approx(dict.fromkeys(seen.lost, 0) | {error: 100 - seen.AP50}, abs=0.01)


def test_a_model_that_finds_nothing_or_a_split_without_objects_is_analysed(truth_of, detections_of):
    blind = analyse(truth_of(OBJECTS), detections_of([]), CLASSES)
    assert (blind.AP50, blind.worst_images, blind.label_errors) == (0, [0], [])
    empty = analyse(truth_of([]), detections_of(RIGHT), CLASSES)
    assert (empty.sizes, empty.worst_images) == ([], [0])


def test_size_bins_follow_the_data(truth_of, detections_of):
    objects = [(10 * side, 0, side, side, 0) for side in range(2, 10)]
    seen = analyse(truth_of(objects), detections_of([(*box[:4], 0.9, 0) for box in objects[2:]]), CLASSES)
    assert [(size.label, size.objects, size.AP50) for size in seen.sizes] == [
        ("under 4 px", 2, 0),
        ("4 to 6 px", 2, 100),
        ("6 to 7 px", 1, 100),
        ("over 7 px", 3, 100),
    ]


def test_the_worst_images_have_errors_and_come_worst_first(truth_of, detections_of):
    truth = truth_of(OBJECTS[:1], OBJECTS[:2], OBJECTS)
    assert analyse(truth, detections_of(RIGHT[:1], RIGHT[:1], RIGHT[:1]), CLASSES).worst_images == [2, 1]


def test_only_confident_boxes_that_no_label_explains_are_label_errors(truth_of, detections_of):
    right = [(0, 0, 10, 10, 0.8, 0), (30, 0, 10, 10, 0.4, 0)]
    duplicate, unsure = (1, 1, 10, 10, 0.7, 0), (80, 80, 10, 10, 0.5, 0)
    unlabelled, mislabelled = (50, 50, 10, 10, 0.95, 0), (60, 0, 10, 10, 0.9, 0)
    found = detections_of([*right, duplicate, unsure, unlabelled, mislabelled])
    errors = analyse(truth_of(OBJECTS), found, CLASSES).label_errors
    assert [(each.box[0], each.detected, each.labelled) for each in errors] == [(50, "car", None), (60, "car", "van")]
    assert crop_around((90, 0, 10, 10), np.array([100, 30])) == (52, 0, 100, 30)


def test_a_crowd_shields_its_own_class_only(truth_of, detections_of):
    found = detections_of([(5, 5, 10, 10, 0.9, 0), (5, 5, 10, 10, 0.9, 1)])
    assert analyse(truth_of([(0, 0, 50, 50, 0, True)]), found, CLASSES[:2]).confusion == [(2, 1, 1)]


def test_examples_run_from_sparse_to_crowded_and_are_never_empty(truth_of):
    assert choose(truth_of(*([(0, 0, 5, 5, 0)] * count for count in (0, 9, 1, 5, 0, 3)))) == [5, 3, 1]
    assert choose(truth_of([], [])) == []
