"""How often verdicts are wrong or missed, in seeded simulations. Nothing is timed.

The peer is Student's paired t test over seeds, on a gain that it finds half the time.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import Entry
from benchmarks.verdict_simulation import World, half_power_gain, simulate

TABLES = 2000
OTHER_CASES = {
    "no noisy row": World(3, 8, noisy_rows=0),
    "three noisy rows": World(3, 8, noisy_rows=3),
    "noise hidden from the images": World(3, 8, hidden=True),
    "100 images in 15 flights": World(3, 8, images=100, flights=15, model_luck=0.28, run_luck=0.12),
    "images matter as much as seeds": World(3, 8, run_luck=0.12),
}


def run(scratch: Path) -> Iterator[Entry]:
    cases = {f"{seeds} seeds, {rows} rows": World(seeds, rows) for seeds in (2, 3, 5) for rows in (1, 8, 20)}
    cases |= {
        f"{seeds} seeds, 20 rows, noise hidden from the images": World(seeds, 20, hidden=True) for seeds in (2, 3, 5)
    }
    for name, world in (cases | {f"3 seeds, 8 rows, {name}": world for name, world in OTHER_CASES.items()}).items():
        # A table's only row is not the noisy one.
        world = replace(world, noisy_rows=min(world.noisy_rows, world.rows - 1))
        null, gain = simulate(world, TABLES), simulate(world, TABLES, half_power_gain(world))
        yield Entry(f"verdicts/{name}/tables with a false verdict", 100 * null.any_false, None, "%")
        yield Entry(f"verdicts/{name}/misses of the worst row's interval", 100 * (1 - null.covered), None, "%")
        yield Entry(f"verdicts/{name}/gains missed", 100 * (1 - gain.found), 100 * (1 - gain.found_by_t_test), "%")
