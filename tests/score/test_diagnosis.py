import pytest

from detlab.data.record import ANY_CLASS
from detlab.score.error_analysis import diagnose
from detlab.score.examples import choose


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
    seen = diagnose(truth, found, 3, [0])
    car, van, bus = seen.classes
    assert dict(car.best) == pytest.approx({"confidence": 0.7, "precision": 200 / 3, "recall": 200 / 3, "f1": 200 / 3})
    assert [car.precision[recall] for recall in (0, 33, 34, 66, 67)] == [100, 100, 66.67, 66.67, 0]
    assert (van.best, bus.precision) == (None, [])
    assert seen.confusion == [(0, 0, 2), (0, 3, 1), (1, 0, 1), (1, 3, 1), (3, 1, 1)]
    assert [len(boxes) for _, boxes in seen.examples[0]] == [2, 2, 3]


def test_a_threshold_never_parts_equal_confidences(truth_of, detections_of):
    found = detections_of([(0, 0, 10, 10, 0.5, 0), (50, 50, 10, 10, 0.5, 0)])
    assert diagnose(truth_of([(0, 0, 10, 10, 0)]), found, 1, []).classes[0].best.precision == 50


def test_a_crowd_shields_its_own_class_only(truth_of, detections_of):
    found = detections_of([(5, 5, 10, 10, 0.9, 0), (5, 5, 10, 10, 0.9, 1)])
    assert diagnose(truth_of([(0, 0, 50, 50, 0, True)]), found, 2, []).confusion == [(2, 1, 1)]


def test_examples_run_from_sparse_to_crowded_and_are_never_empty(truth_of):
    assert choose(truth_of(*([(0, 0, 5, 5, 0)] * count for count in (0, 9, 1, 5, 0, 3)))) == [5, 3, 1]
    assert choose(truth_of([], [])) == []
