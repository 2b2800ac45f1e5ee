"""Means over seeds, and whether a paired difference is real."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

Verdict = Literal["better", "worse", "cannot tell"]
LEVEL = 0.95


class Estimate(BaseModel):
    mean: float
    sd: float | None
    """The sample standard deviation over seeds; None for one seed."""


class Difference(BaseModel):
    """A run minus its baseline, seed by seed."""

    mean: float
    low: float | None = None
    high: float | None = None
    pairs: int
    verdict: Verdict | None = None
    """None with fewer than two pairs, or while either side lacks a seed."""


def estimate(values: Sequence[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    return Estimate(mean=float(np.mean(known)), sd=float(np.std(known, ddof=1)) if len(known) > 1 else None)


def compare(row: Mapping[int, float], baseline: Mapping[int, float], complete: bool = True) -> Difference | None:
    """Student's paired t interval over the seeds that both have; None if they share none.

    A seed that fails is seldom a typical one, so the seeds that are left get no verdict unless `complete`.
    """
    from scipy.special import stdtrit

    spread = estimate([row[seed] - baseline[seed] for seed in row if seed in baseline])
    pairs = len(row.keys() & baseline.keys())
    if spread is None:
        return None
    if spread.sd is None:
        return Difference(mean=spread.mean, pairs=pairs)
    margin = float(stdtrit(pairs - 1, (1 + LEVEL) / 2)) * spread.sd / pairs**0.5
    low, high = spread.mean - margin, spread.mean + margin
    verdict: Verdict = "better" if low > 0 else "worse" if high < 0 else "cannot tell"
    return Difference(mean=spread.mean, low=low, high=high, pairs=pairs, verdict=verdict if complete else None)
