"""Means over seeds, and whether a difference between two runs is real.

A difference in AP has two sources of error: the seeds that were trained, and the images that were scored. `variances`
estimates both. Here they become an interval, at a level that holds the error rate of a whole table at 5%.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from pydantic import BaseModel

from detlab.report import variances
from detlab.score.matching import Floats, Indices

Verdict = Literal["better", "worse", "cannot tell"]
ERROR_RATE = 0.05
"""The chance that a table in which nothing differs shows any "better" or "worse"."""
MOST_MORE_SEEDS = 50


class Estimate(BaseModel):
    mean: float
    sd: float | None
    """The sample standard deviation over seeds; None for one seed."""


class Difference(BaseModel):
    """A run's AP minus its baseline's."""

    mean: float
    low: float | None = None
    high: float | None = None
    pairs: int
    """The seeds that both have; 1 where either is a single model."""
    verdict: Verdict | None = None
    over: Literal["seeds and images", "images", "seeds"] = "seeds"
    """What the interval covers. Only the results of detlab 0.1.0 have intervals over seeds alone."""
    more_seeds: int | None = None
    """For "cannot tell": about how many more seeds would settle a difference of this size, up to MOST_MORE_SEEDS."""
    needs_images: bool = False
    """For "cannot tell": no number of seeds would settle it, and only more validation images can."""
    obstacle: str | None = None
    """Why there is no verdict."""

    def without_verdict(self, obstacle: str) -> "Difference":
        return self.model_copy(
            update={"verdict": None, "more_seeds": None, "needs_images": False, "obstacle": obstacle}
        )


@dataclass(frozen=True)
class Sample:
    """One run's models."""

    scores: Mapping[int, float]
    """AP, by seed."""
    influences: Mapping[int, Floats]
    """By seed, each validation image's influence on that AP. See `detlab.score.influence`."""


def estimate(values: Sequence[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    return Estimate(mean=float(np.mean(known)), sd=float(np.std(known, ddof=1)) if len(known) > 1 else None)


def image_margin(influence: Floats, groups: Indices) -> float | None:
    """Half the width of the 95% interval of one model's AP over other images like these; None for a single image."""
    flights = variances.Flights(groups)
    return float(np.sqrt(flights.variance(influence)) * _t(flights.freedom, ERROR_RATE)) if flights.freedom else None


def compare_models(
    models: Sequence[tuple[float, Floats]], baseline: tuple[float, Floats], groups: Indices
) -> list[Difference]:
    """Each single model against one baseline, with an interval over images.

    Args:
        models: Each model's AP, and its `detlab.score.influence.influence`.
        baseline: The same for the baseline.
        groups: Each image's flight or video, from `detlab.score.influence.groups_of`.

    Example:
        >>> [one] = compare_models([(31.0, np.array([0.1, -0.1, 0.0]))], (30.0, np.zeros(3)), np.arange(3))
        >>> one.mean, one.verdict
        (1.0, 'better')
    """
    runs = {str(place): Sample({0: ap}, {0: each}) for place, (ap, each) in enumerate([baseline, *models])}
    return [found for found in compare_runs(runs, [(name, "0") for name in runs if name != "0"], groups) if found]


def compare_runs(
    runs: Mapping[str, Sample], pairs: Sequence[tuple[str, str]], groups: Indices
) -> list[Difference | None]:
    """The differences of one table. All its intervals hold together 95% of the time.

    Args:
        runs: Every run that the pairs name.
        pairs: Each row's name and its baseline's.
        groups: Each image's flight or video.

    Returns:
        For each pair its difference, seed by seed; None if the two have no seed in common. Where either is a single
        model, the difference is between the models at hand, and its interval is over images alone.
    """
    flights = variances.Flights(groups)
    aligned = {pair: seeds for pair in pairs if (seeds := _aligned(runs[pair[0]], runs[pair[1]]))}
    if not aligned or not flights.freedom:
        bare = {
            pair: Difference(mean=ap.mean(), pairs=len(ap), obstacle="one validation image")
            for pair, (ap, _) in aligned.items()
        }
        return [bare.get(pair) for pair in pairs]

    beliefs, pooled_freedom = _seed_variances(runs, {pair: ap for pair, (ap, _) in aligned.items()}, flights)
    sharing = tuple(sorted(Counter(baseline for _, baseline in aligned).values()))
    level = _row_level(sharing, pooled_freedom)
    counts = np.array([len(ap) for ap, _ in aligned.values()])
    over_images, per_model = np.transpose([flights.components(influences) for _, influences in aligned.values()])
    # Each model's own luck on these images averages out over seeds. What is left lasts, however many are trained.
    lasting = (over_images - per_model / counts).clip(0)
    # That variance is estimated from few flights, so it is widened as Student's t widens a normal.
    widening = (_t(flights.freedom, level) / _t(np.inf, level)) ** 2
    # Seeds that happen to agree prove little: their variance is at least that luck's.
    values, weights = np.maximum(beliefs[0], per_model[:, None]), beliefs[1]
    margins = _margins(widening * lasting[:, None] + values / counts[:, None], weights, level)

    found = {}
    for place, (pair, (ap, _)) in enumerate(aligned.items()):
        mean, margin, count = float(ap.mean()), float(margins[place]), len(ap)
        found[pair] = one = Difference(
            mean=mean,
            low=mean - margin,
            high=mean + margin,
            pairs=count,
            verdict="better" if mean > margin else "worse" if mean < -margin else "cannot tell",
            over="seeds and images" if count > 1 else "images",
        )
        if one.verdict == "cannot tell":
            # The advice counts the lasting variance only where it is more than the noise of its own estimate.
            noise = flights.chance_ratio(count) * per_model[place] / count
            remains = lasting[place] if over_images[place] > noise else 0
            one.needs_images = bool(0 < abs(mean) <= _t(flights.freedom, level) * remains**0.5)
            if mean and count > 1 and not one.needs_images:
                typical = values[place][np.searchsorted(weights[place].cumsum(), 0.5)]
                pool = pooled_freedom // (count - 1) if pooled_freedom else 1
                one.more_seeds = _more_seeds(abs(mean), count, typical, remains, pool, flights.freedom, level)
    return [found.get(pair) for pair in pairs]


def _aligned(row: Sample, baseline: Sample) -> tuple[Floats, Floats] | None:
    """The differences in AP (seeds,) and in influence (seeds, images)."""
    if min(len(row.scores), len(baseline.scores)) == 1:
        sides = [(np.mean([*run.scores.values()]), np.mean([*run.influences.values()], 0)) for run in (row, baseline)]
        return np.array([sides[0][0] - sides[1][0]]), (sides[0][1] - sides[1][1])[None]
    if not (seeds := [seed for seed in row.scores if seed in baseline.scores]):
        return None
    return (
        np.array([row.scores[seed] - baseline.scores[seed] for seed in seeds]),
        np.array([row.influences[seed] - baseline.influences[seed] for seed in seeds]),
    )


def _seed_variances(
    runs: Mapping[str, Sample], differences: Mapping[tuple[str, str], Floats], flights: variances.Flights
) -> tuple[variances.Belief, int | None]:
    """What the variance of each pair's difference between seeds may be, and the pool's degrees of freedom.

    The runs that have every seed are pooled, if there are enough of them. Any other pair stands on its own seeds.
    """
    named = dict.fromkeys(name for pair in differences for name in pair)
    seeds = max((runs[name].scores.keys() for name in named), key=len)
    pool = [name for name in named if runs[name].scores.keys() == seeds]
    values, weights = variances.alone(list(differences.values()))
    if len(pool) < variances.SMALLEST_POOL or len(seeds) < 2:
        return (values, weights), None
    places = {name: place for place, name in enumerate(pool)}
    inside = [place for place, (row, baseline) in enumerate(differences) if row in places and baseline in places]
    members = [[places[name] for name in pair] for pair in differences if pair[0] in places and pair[1] in places]
    scores = np.array([[runs[name].scores[seed] for seed in seeds] for name in pool])
    luck = np.array([flights.components(np.array([*runs[name].influences.values()]))[1] for name in pool])
    values[inside], weights[inside] = variances.pooled(scores, luck, np.reshape(members, (-1, 2)).astype(int))
    return (values, weights), (len(pool) - 1) * (len(seeds) - 1)


def _t(freedom: Floats | float, level: float) -> Floats:
    from scipy.special import stdtrit

    return -stdtrit(freedom, level / 2)


@cache
def _row_level(sharing: tuple[int, ...], freedom: int | None) -> float:
    """Dunnett's correction: the error rate of one row at which the table's is ERROR_RATE.

    `sharing` counts the rows of each baseline. `freedom` is that of the variance that all rows share; without one, the
    rows are taken as independent, which is Šidák's correction.
    """
    from scipy.optimize import brentq
    from scipy.special import chdtri, ndtr, stdtr

    if freedom is None:
        return 1 - (1 - ERROR_RATE) ** (1 / sum(sharing))
    baseline, weights = np.polynomial.hermite_e.hermegauss(40)
    scales = np.sqrt(chdtri(freedom, (np.arange(400) + 0.5) / 400) / freedom)[:, None]

    def excess(limit: float) -> float:
        inside = ndtr(baseline + 2**0.5 * limit * scales) - ndtr(baseline - 2**0.5 * limit * scales)
        return 1 - np.prod([inside**rows @ weights / weights.sum() for rows in sharing], 0).mean() - ERROR_RATE

    return float(2 * stdtr(freedom, -brentq(excess, 1, 100)))


def _margins(values: Floats, weights: Floats, level: float) -> Floats:
    """For each row, the size that a normal error of uncertain variance exceeds with the chance `level`."""
    from scipy.special import ndtr

    deviations = np.sqrt(values).clip(1e-12)
    low, high = np.log(deviations.min(1)), np.log(10 * deviations.max(1))
    for _ in range(16):
        middle = (low + high) / 2
        too_small = 2 * (weights * ndtr(-np.exp(middle)[:, None] / deviations)).sum(1) > level
        low, high = np.where(too_small, middle, low), np.where(too_small, high, middle)
    return np.exp(high)


def _more_seeds(
    size: float, count: int, between_seeds: float, lasting: float, runs: int, image_freedom: float, level: float
) -> int:
    """How many more seeds make the margin smaller than `size`, if the variances stay as they are estimated."""
    totals, seed_limits, image_limit = _limits(count, runs, image_freedom, level)
    enough = seed_limits**2 * between_seeds / totals + image_limit**2 * lasting < size**2
    return int(totals[enough].min(initial=totals[-1]) - count)


@cache
def _limits(count: int, runs: int, image_freedom: float, level: float) -> tuple[Indices, Floats, Floats]:
    totals = count + np.arange(1, MOST_MORE_SEEDS + 1)
    return totals, _t(runs * (totals - 1.0), level), _t(image_freedom, level)
