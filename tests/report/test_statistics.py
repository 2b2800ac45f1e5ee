from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.verdict_simulation import World, half_power_gain, simulate
from detlab.report.accuracy_charts import pareto_front
from detlab.report.statistics import Sample, compare_models, compare_runs, estimate, image_margin

IMAGES = np.arange(200)


def luck(seed, size):
    """Influences whose standard error over independent images is `size`."""
    values = np.random.default_rng(seed).normal(size=len(IMAGES))
    return size * (values - values.mean()) / (len(IMAGES) ** 0.5 * values.std(ddof=1))


def sample(scores, run_luck=0, model_luck=0):
    scores = scores if isinstance(scores, dict) else dict(enumerate(scores))
    return Sample(scores, {seed: luck(99, run_luck) + luck(seed, model_luck) for seed in scores})


def compare(row, baseline, **lucks):
    return compare_runs({"row": sample(row, **lucks), "base": sample(baseline)}, [("row", "base")], IMAGES)[0]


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
def test_one_row_on_images_that_all_agree_gets_scipys_paired_interval(row, baseline, verdict):
    ours, (low, high) = compare(row, baseline), stats.ttest_rel(row, baseline).confidence_interval(0.95)
    assert (ours.mean, ours.high - ours.low) == pytest.approx(((low + high) / 2, high - low), rel=0.005)
    assert ours.verdict == verdict
    assert dict(estimate(row)) == pytest.approx({"mean": stats.tmean(row), "sd": stats.tstd(row)})


def test_seeds_that_happen_to_agree_do_not_make_a_tiny_difference_real():
    row, baseline = [30.0001, 31.0001001], [30, 31]
    assert stats.ttest_rel(row, baseline).pvalue < 0.05
    assert compare(row, baseline, model_luck=0.1).verdict == "cannot tell"


def test_single_models_get_students_interval_over_images_and_flights_count_once():
    each = luck(0, 0.5)
    [one] = compare_models([(31, each)], (30, 0 * each), IMAGES)
    expected = stats.ttest_1samp(1 + len(IMAGES) * each, 0).confidence_interval()
    assert (one.low, one.high) == pytest.approx(tuple(expected), abs=1e-3)
    assert (one.over, image_margin(each, IMAGES)) == ("images", pytest.approx(expected.high - 1))
    assert image_margin(np.repeat(each / 5, 5), np.repeat(IMAGES, 5)) == pytest.approx(expected.high - 1)
    [lone] = compare_models([(31, each[:1])], (30, each[:1]), IMAGES[:1])
    assert (lone.mean, lone.verdict, lone.obstacle) == (1, None, "one validation image")


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_a_table_of_twenty_null_rows_seldom_shows_a_verdict_and_each_interval_covers(seeds):
    rates = simulate(World(seeds, rows=20), tables=400)
    assert rates.any_false <= 0.06
    assert rates.covered >= 0.93


@pytest.mark.parametrize(
    "world",
    [
        World(3, 20, hidden=True),
        World(3, 8, run_luck=0.5),
        World(3, 8, run_luck=0.5, images=100, flights=6),
        World(2, 1),
    ],
    ids=["noise hidden from the images", "images matter most", "few flights", "one row"],
)
def test_intervals_cover_in_harder_cases(world):
    assert simulate(world, tables=400).covered >= 0.93


def test_a_gain_that_the_t_test_finds_half_the_time_is_found_at_least_as_often():
    world = World(seeds=3, rows=8, images=548)
    rates = simulate(world, 1500, half_power_gain(world))
    assert rates.found_by_t_test == pytest.approx(0.5, abs=0.03)
    assert rates.found >= max(rates.found_by_t_test, 0.5)


def test_cannot_tell_says_what_would_settle_it():
    baseline = [30, 31, 32]
    row = np.add(baseline, [0.1, 0.5, 0.9]).tolist()
    more = compare(row, baseline).more_seeds
    # SciPy's t test, on as many seeds with the same mean and spread, is then just decided.
    decided = [stats.t.ppf(0.975, n - 1) * 0.4 / n**0.5 < 0.5 for n in (more, 3 + more)]
    assert decided == [False, True]
    limited = compare(row, baseline, run_luck=0.4)
    assert (limited.verdict, limited.more_seeds, limited.needs_images) == ("cannot tell", None, True)


def test_a_wild_run_widens_its_own_interval_and_hardly_the_others():
    random = np.random.default_rng(0)
    runs = {str(place): sample(random.normal(30, 0.2, 3).tolist()) for place in range(9)}
    pairs = [(name, "0") for name in runs if name != "0"]
    calm = compare_runs(runs, pairs, IMAGES)
    wild = compare_runs(runs | {"8": replace(runs["8"], scores={0: 30, 1: 2, 2: 29})}, pairs, IMAGES)
    assert wild[0].high - wild[0].low < 1.3 * (calm[0].high - calm[0].low)
    assert wild[-1].verdict == "cannot tell"


def test_runs_are_paired_by_seed_and_not_by_place():
    change = compare({7: 12, 0: 21, 5: 99}, {0: 20, 7: 10, 1: 0})
    assert (change.mean, change.pairs) == (1.5, 2)
    assert compare({0: 1, 2: 1}, {1: 1, 3: 1}) is None


@pytest.mark.parametrize("rows", [1, 5])
def test_runs_that_find_nothing_cannot_be_told_apart(rows):
    runs = {str(place): sample([0, 0]) for place in range(rows + 1)}
    assert {one.verdict for one in compare_runs(runs, [(name, "0") for name in list(runs)[1:]], IMAGES)} == {
        "cannot tell"
    }


def test_the_pareto_front_holds_what_nothing_beats():
    assert pareto_front([(5, 30), (2, 20), (2, 25), (3, 25), (9, 29), (8, 40)]) == [2, 0, 5]
