"""The two variances of a difference in AP: between seeds, and between sets of validation images."""

import numpy as np

from detlab.score.matching import Floats, Indices

Belief = tuple[Floats, Floats]
"""For each difference, the values that its variance between seeds may have, and their probabilities: (rows, grid)."""

SMALLEST_POOL = 4
"""With fewer runs, one run's noise cannot be told from the effect that a seed has on all of them."""
_STEP = np.log(3) / 4
_GRID = np.exp(_STEP * np.arange(-20, 64))
_RATIOS = np.array([1.0, 9, 81, 6561])
_PRIOR = np.array([0.945, 0.05, 0.004, 0.001])
"""Before the seeds are seen: the chance that a run's variance is each of _RATIOS times the table's usual one."""


class Flights:
    """The validation images, in groups that are independent of each other: flights, videos or lone images."""

    def __init__(self, groups: Indices) -> None:
        self.order = np.argsort(groups, kind="stable")
        _, self.starts, counts = np.unique(groups[self.order], return_index=True, return_counts=True)
        self.shares = counts / len(groups)
        self.freedom = max(1 / float(self.shares @ self.shares) - 1, 1.0) if len(counts) > 1 else 0.0
        """The degrees of freedom of a variance. A few long flights among many short ones count as few."""

    def variance(self, influences: Floats) -> Floats:
        """Of AP when flights are drawn again, from (..., images) influences: the CR2 cluster-robust estimate."""
        sums = np.add.reduceat(influences[..., self.order], self.starts, -1)
        return ((sums - sums.sum(-1, keepdims=True) * self.shares) ** 2 / (1 - self.shares)).sum(-1)

    def components(self, influences: Floats) -> tuple[float, float]:
        """From (seeds, images): the variance over flights of the seeds' mean, and of one seed's departure from it."""
        mean = influences.mean(0)
        whole, *departures = self.variance(np.vstack([mean, influences - mean]))
        return whole, sum(departures) / max(len(departures) - 1, 1)

    def chance_ratio(self, seeds: int) -> float:
        """How many times its expected value the variance of the seeds' mean reaches, one time in twenty: an F test."""
        from scipy.special import fdtri

        return float(fdtri(self.freedom, self.freedom * max(seeds - 1, 1), 0.95))


def alone(differences: list[Floats]) -> Belief:
    """From each row's own seeds. With no other variance, this gives Student's paired t interval."""
    freedom = np.array([[len(each) - 1] for each in differences])
    squares = np.array([[((each - each.mean()) ** 2).sum()] for each in differences])
    return squares / freedom.clip(1) * _GRID, _normalised(-freedom / 2 * (np.log(_GRID) + 1 / _GRID))


def pooled(scores: Floats, luck: Floats, pairs: Indices) -> Belief:
    """From all the runs of a table.

    Plain pooling would give a noisy run too narrow an interval, and the others too wide a one. So a run's variance is
    the table's usual one times two factors. The first is measured: how much more than usual its seeds disagree image
    by image. The second is one of _RATIOS, and most often 1. The result is the Bayesian posterior of the sum of two
    runs' variances, with a flat prior on the logarithm of the usual variance.

    Args:
        scores: (runs, seeds): AP.
        luck: (runs,): the variance over flights of one seed's departure from the run's mean.
        pairs: (rows, 2): the places of each row and its baseline among the runs.
    """
    centred = scores - scores.mean(1, keepdims=True)
    factors = np.maximum(luck / (np.median(luck) or luck.max() or 1), 1)
    # What a seed does to every run alike cancels in a difference. The median finds it though one run is wild.
    distances = ((centred - np.median(centred, 0)) ** 2).sum(1)
    trust = 1 / np.maximum(distances / (4 * np.median(distances) + 1e-12), factors)
    squares = ((centred - trust @ centred / trust.sum()) ** 2).sum(1) / factors + 1e-12
    freedom = (scores.shape[1] - 1) * (1 - trust / trust.sum())

    scale, usual = np.median(squares / freedom), np.arange(44)
    candidates = scale * _GRID[usual, None] * _RATIOS
    # (runs, usual variances, ratios)
    joint = np.log(_PRIOR) - (freedom[:, None, None] * np.log(candidates) + squares[:, None, None] / candidates) / 2
    each = np.logaddexp.reduce(joint, 2)
    ratios, (rows, baselines) = np.exp(joint - each[..., None]), pairs.T
    chances = _normalised(each.sum(0))[:, None, None] * ratios[rows, :, :, None] * ratios[baselines, :, None]

    both = factors[rows] + factors[baselines]
    sums = (factors[rows, None] * _RATIOS)[:, :, None] + (factors[baselines, None] * _RATIOS)[:, None]
    steps = np.rint(np.log(sums / both[:, None, None]) / _STEP).astype(int)
    places = (len(_GRID) * np.arange(len(pairs))[:, None] + usual)[..., None, None] + steps[:, None]
    weights = np.bincount(places.ravel(), chances.ravel(), len(pairs) * len(_GRID))
    return scale * both[:, None] * _GRID, weights.reshape(-1, len(_GRID)).astype(float)


def _normalised(logarithms: Floats) -> Floats:
    weights = np.exp(logarithms - logarithms.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
