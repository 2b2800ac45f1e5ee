import numpy as np
import pytest
from scipy import stats

from detlab.report.accuracy_charts import pareto_front
from detlab.report.statistics import compare, estimate


@pytest.mark.parametrize(
    ("row", "baseline", "verdict"),
    [
        ([19.1, 19.6, 19.4], [18.2, 18.8, 18.3], "better"),
        ([18.2, 18.8, 18.3], [19.1, 19.6, 19.4], "worse"),
        ([19.1, 19.9], [18.2, 18.3], "cannot tell"),
        ([53.3, 52.8, 53.1, 53.4, 52.9], [52.9, 53.0, 52.7, 53.1, 53.0], "cannot tell"),
        # Seeds differ far more than the runs do, which only pairing sees through.
        ([10.11, 20.1, 30.12], [10, 20, 30], "better"),
    ],
)
def test_the_interval_is_scipys_paired_one(row, baseline, verdict):
    ours, theirs = compare(dict(enumerate(row)), dict(enumerate(baseline))), stats.ttest_rel(row, baseline)
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs.confidence_interval(0.95)))
    assert ours.verdict == verdict
    assert (theirs.pvalue < 0.05) == (verdict != "cannot tell")
    assert dict(estimate(row)) == pytest.approx({"mean": stats.tmean(row), "sd": stats.tstd(row)})


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_with_no_real_effect_one_comparison_in_twenty_gets_a_verdict(seeds):
    random = np.random.default_rng(seeds)
    scores = random.normal(30, 0.5, (4000, 1, seeds)) + random.normal(0, 0.2, (4000, 2, seeds))
    verdicts = [compare(dict(enumerate(row)), dict(enumerate(base))).verdict for row, base in scores]
    assert 0.04 < 1 - verdicts.count("cannot tell") / len(verdicts) < 0.06


def test_runs_are_paired_by_seed_and_not_by_place():
    change = compare({7: 12, 0: 21, 5: 99}, {0: 20, 7: 10, 1: 0})
    assert (change.mean, change.pairs) == (1.5, 2)
    assert compare({0: 1}, {1: 1}) is None


def test_one_seed_or_a_missing_one_gives_no_verdict_and_equal_runs_cannot_be_told_apart():
    assert dict(compare({0: 50}, {0: 10})) == {"mean": 40, "low": None, "high": None, "pairs": 1, "verdict": None}
    assert compare({0: 50, 1: 50.1}, {0: 10, 1: 10}, complete=False).verdict is None
    assert compare({0: 0, 1: 0}, {0: 0, 1: 0}).verdict == "cannot tell"


def test_the_pareto_front_holds_what_nothing_beats():
    assert pareto_front([(5, 30), (2, 20), (2, 25), (3, 25), (9, 29), (8, 40)]) == [2, 0, 5]
