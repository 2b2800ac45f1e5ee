from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulation import noisy
from detlab.data.record import Detections
from detlab.report.variances import Flights
from detlab.score.influence import groups_of, influence
from detlab.score.matching import take
from detlab.score.protocols import score
from detlab.selftest.stock import read_hashed


@pytest.fixture(scope="module")
def visdrone(samples):
    return read_hashed(samples / "visdrone")


@pytest.mark.parametrize("protocol", ["coco", "visdrone", "ultralytics"])
def test_a_flights_influence_is_what_the_real_scorer_loses_without_it(protocol, visdrone):
    val = visdrone.splits["val"].select(range(0, 100, 2))
    found, groups = noisy(val, 10, 0.06, seed=1, each=2), groups_of(val)

    def ap_on(images):
        own = take(found, np.isin(found.images, images))
        own = Detections(np.searchsorted(images, own.images), own.boxes, own.scores, own.labels)
        return score(val.select(images), own, visdrone.classes, protocol, "visdrone").summary["AP"]

    count = groups.max() + 1
    losses = ap_on(np.arange(len(val))) - np.array([ap_on(np.flatnonzero(groups != each)) for each in range(count)])
    each = influence(val, found, 10, protocol, "visdrone")
    assert np.corrcoef(np.bincount(groups, each), losses)[0, 1] > 0.85
    jackknife = ((count - 1) * losses.var()) ** 0.5
    assert Flights(groups).variance(each) ** 0.5 == pytest.approx(jackknife, rel=0.2)


def test_images_are_grouped_by_flight_and_one_video_is_cut_into_stretches(truth_of):
    split = truth_of(*[[]] * 20)

    def groups(files, pattern=None):
        return groups_of(replace(split, files=files), pattern).tolist()

    assert groups([f"video{n // 10}_{n:03}.jpg" for n in range(20)]) == [0] * 10 + [1] * 10
    assert groups([f"{n:03}.jpg" for n in range(20)]) == list(range(20))
    assert groups([f"{n:03}.jpg" for n in range(20)], r"(\d\d)\d") == [0] * 10 + [1] * 10
    assert groups([f"video1_{n:03}.jpg" for n in range(20)]) == [n // 2 for n in range(20)]
