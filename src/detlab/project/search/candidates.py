"""Times the space's models before any is trained, and keeps those that meet the latency."""

import sys
from collections.abc import Iterator
from functools import partial

from detlab.errors import InputError
from detlab.project.custom.survey import Survey, whole_strides
from detlab.project.latency import SMALLEST, Stopwatch
from detlab.project.search.space import Candidate, Settings, Space, describe
from detlab.study.schema import Run
from detlab.study.targets import Precision
from detlab.train.feasibility import check_data, check_run

LARGEST, SMALLER = 1280, 0.8


def _at_size(space: Space, settings: Settings, size: int) -> Run:
    return space.run(settings, image_size=size)


def fitting(
    space: Space, watch: Stopwatch, settings: Settings, precision: Precision, limit_ms: float, known: list[Candidate]
) -> Iterator[Candidate]:
    """The model's candidates in this precision, largest first. A lower precision must allow a larger input."""
    run_at, given = partial(_at_size, space, settings), space.study.search.image_sizes
    most = max(min(whole_strides(Survey.of(watch.dataset).long_side), LARGEST), space.study.train.image_size)
    reached = max((each.size for each in known if each.run == settings), default=0)
    if not (sizes := [size for size in given or range(SMALLEST, most + 1, 32) if size > reached]):
        return
    try:
        check_run(describe(settings), run_at(min(sizes)), None, watch.root)
        largest, took = watch.largest_size(run_at, sizes, precision, limit_ms)
        check_data(describe(settings), run_at(largest), watch.dataset, watch.root)
    except InputError as error:
        print(f"{describe(settings)} in {precision} is left out: {error}", file=sys.stderr)
        return
    yield Candidate(run=settings, size=largest, precision=precision, latency_ms=took)
    for size in sorted(set(given or [round(largest * SMALLER / 32) * 32]) & set(sizes), reverse=True):
        if size < largest:
            yield Candidate(
                run=settings, size=size, precision=precision, latency_ms=watch.untrained(run_at(size), precision)
            )
