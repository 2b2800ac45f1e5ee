"""Work on other threads, a little ahead of whoever consumes it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def prefetch(work: Callable[[T], U], items: Iterable[T], threads: int, lead: int) -> Iterator[U]:
    """`map`, in order, at most `lead` items ahead, so that a long epoch or video does not fill the memory."""
    with ThreadPoolExecutor(threads) as pool:
        started: deque[Future[U]] = deque()
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > lead:
                yield started.popleft().result()
        for future in started:
            yield future.result()
