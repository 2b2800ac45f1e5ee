"""Ablation tables with known true differences, to count how often the report's verdicts are right.

A model's AP is its run's true AP, plus what its seed does to every run, plus its own noise, plus its luck on the
validation images. Frames of one flight share most of their luck.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from detlab.report.statistics import Sample, compare_runs


@dataclass(frozen=True)
class World:
    """Each noise is a standard deviation, in points of AP on the whole split."""

    seeds: int
    rows: int
    noisy_rows: int = 1
    """The last rows. Both of their models' noises are `noisier` times as large."""
    noisier: float = 3
    hidden: bool = False
    """Put all of a noisy row's extra variance into its training, where the images show nothing of it."""
    training: float = 0.15
    """How much a model's true AP varies between seeds."""
    model_luck: float = 0.12
    """How much these images happen to favour one model."""
    run_luck: float = 0.05
    """How much they happen to favour every seed of one run. An interval over seeds alone misses this."""
    images: int = 548
    flights: int = 76
    correlation: float = 0.5
    """Between the luck of two frames of one flight."""


@dataclass(frozen=True)
class Rates:
    """Shares of the simulated tables."""

    any_false: float
    """Some row with no true difference is called better or worse."""
    covered: float
    """The interval holds the true difference, for the row where it does so least often."""
    found: float
    """The first row is called better."""
    found_by_t_test: float
    """The same by Student's paired t test over seeds, with no correction for the table."""


def half_power_gain(world: World) -> float:
    """The true gain of a plain row that the paired t test finds half the time."""
    between_seeds = 2 * (world.training**2 + world.model_luck**2) / world.seeds
    total = (between_seeds + 2 * world.run_luck**2) ** 0.5
    limit = stats.t.ppf(0.975, world.seeds - 1) * between_seeds**0.5 / total
    return total * optimize.brentq(lambda shift: stats.nct.sf(limit, world.seeds - 1, shift) - 0.5, 0, 12)


def simulate(world: World, tables: int, gain: float = 0.0, seed: int = 0) -> Rates:
    """`gain` is the first row's true difference from the baseline. The other rows have none."""
    random = np.random.default_rng(seed)
    lengths = random.lognormal(0, 0.8, world.flights)
    extra = random.choice(world.flights, world.images - world.flights, p=lengths / lengths.sum())
    groups = np.sort(np.append(np.arange(world.flights), extra))
    unit = (world.correlation * (np.bincount(groups) ** 2).sum() + (1 - world.correlation) * world.images) ** 0.5

    def luck(*shape: int) -> np.ndarray:
        shared = random.standard_normal((*shape, world.flights), np.float32)[..., groups]
        own = random.standard_normal((*shape, world.images), np.float32)
        return (world.correlation**0.5 * shared + (1 - world.correlation) ** 0.5 * own) / unit

    runs, true = world.rows + 1, np.append([0, gain], np.zeros(world.rows - 1))
    ratio = np.where(np.arange(runs) >= runs - world.noisy_rows, world.noisier, 1)[:, None]
    model_luck = world.model_luck * (np.ones_like(ratio) if world.hidden else ratio)
    training = np.sqrt(ratio**2 * (world.training**2 + world.model_luck**2) - model_luck**2)
    pairs, outcomes, plain = [(str(row), "0") for row in range(1, runs)], [], []
    for _ in range(tables):
        parts = luck() + world.run_luck * luck(runs, 1) + model_luck[..., None] * luck(runs, world.seeds)
        noise = random.normal(0, 0.2, world.seeds) + training * random.standard_normal((runs, world.seeds))
        scores, influences = 30 + true[:, None] + noise + parts.sum(2), parts - parts.mean(2, keepdims=True)
        samples = {
            str(run): Sample(dict(enumerate(scores[run])), dict(enumerate(influences[run]))) for run in range(runs)
        }
        outcomes.append([(one.low, one.high) for one in compare_runs(samples, pairs, groups) if one])
        plain.append(scores[1] - scores[0])
    low, high = np.transpose(outcomes, (2, 0, 1))
    holds = (low <= true[1:]) & (true[1:] <= high)
    return Rates(
        any_false=float((~holds[:, true[1:] == 0]).any(1).mean()),
        covered=float(holds.mean(0).min()),
        found=float((low[:, 0] > 0).mean()),
        found_by_t_test=float((stats.ttest_1samp(plain, 0, axis=1, alternative="greater").pvalue < 0.025).mean()),
    )
