import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from detlab.score.thresholds import choose_threshold
from detlab.study.operating_point import OperatingGoal

HITS = np.array([True, True, False, True, False, False, True, False])
SCORES = np.array([0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2])


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ({}, (0.55, 75, 60, True)),
        ({"min_precision": 90}, (0.75, 100, 40, True)),
        ({"min_precision": 55}, (0.25, 400 / 7, 80, True)),
        ({"min_recall": 40}, (0.75, 100, 40, True)),
        ({"min_recall": 70}, (0.25, 400 / 7, 80, True)),
        ({"min_recall": 95}, (0.25, 400 / 7, 80, False)),
    ],
)
def test_each_goal_gets_its_threshold(goal, expected):
    best = choose_threshold(HITS, SCORES, 5, OperatingGoal(**goal), 0.001)
    assert (best.confidence, best.precision, best.recall, best.meets_goal) == pytest.approx(expected)


@given(st.lists(st.tuples(st.floats(0.015625, 1, width=32), st.booleans()), max_size=30))
def test_a_threshold_keeps_exactly_the_boxes_that_its_figures_count(detections):
    scores, hits = np.array(sorted(detections, reverse=True)).reshape(-1, 2).T
    best = choose_threshold(hits > 0, scores, 40, OperatingGoal(), 0.001)
    assert (best is None) == (not hits.any())
    for kept in [scores.astype("f4") > np.float32(best.confidence), scores >= best.confidence] if best else []:
        assert (100 * hits[kept].mean(), 100 * hits[kept].sum() / 40) == pytest.approx((best.precision, best.recall))


@pytest.mark.parametrize("goal", [{"min_precision": 0.9}, {"min_recall": 101}, {"min_precision": 90, "min_recall": 80}])
def test_a_goal_is_one_percentage(goal):
    with pytest.raises(ValidationError):
        OperatingGoal(**goal)
