"""Work that is started a little ahead of whoever consumes it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def run_ahead[T, U](start: Callable[[T], U], items: Iterable[T], lead: int) -> Iterator[U]:
    """`map`, in order, with `start` already called on the next `lead` items."""
    started: deque[U] = deque()
    for item in items:
        started.append(start(item))
        if len(started) > lead:
            yield started.popleft()
    while started:
        yield started.popleft()


def prefetch[T, U](work: Callable[[T], U], items: Iterable[T], threads: int, lead: int) -> Iterator[U]:
    """`map` on threads, in order, at most `lead` items ahead, so that a long video does not fill the memory."""
    with ThreadPoolExecutor(threads) as pool:
        for future in run_ahead(lambda item: pool.submit(work, item), items, lead):
            yield future.result()
