"""Worker processes that make batches in memory that they share with the trainer.

They are forked, so they start at once and can run a plugin's functions. The memory is a set of anonymous mappings
that are used again and again. Unlike `/dev/shm`, those have no small limit in a container and leave nothing behind.
"""

import mmap
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detlab.data.prefetch import run_ahead
from detlab.errors import InputError
from detlab.study import machine
from detlab.study.workers import forked_processes

Bytes = NDArray[np.uint8]
Packed = tuple[bytes, list[slice]]
"""A pickle, and where in a slot its arrays lie."""

LABEL_BYTES = 2**25
"""Room in a slot for a result's other arrays. Pages that are never written take no memory."""
_ALIGNMENT = 64
_worker: dict[str, Any] = {}
"""What a worker process was started with."""


class Workers[T, U]:
    """Runs `work(item, pixels)` in other processes. `pixels` are bytes for it to fill, which it may return.

    Arrays in a result are not copied again: their memory is handed to another item only when nothing refers to them.

    Args:
        work: Its result must pickle. It must not use a GPU, or more than one thread.
        count: The number of processes.
        size: The length of `pixels`.
        prepare: Each process calls it once, before any work.

    Example:
        >>> workers = Workers(lambda value, pixels: np.add(pixels * 0, value, out=pixels), count=2, size=3)
        >>> [pixels.tolist() for pixels in workers.map([1, 2])]
        [[1, 1, 1], [2, 2, 2]]
    """

    def __init__(
        self, work: Callable[[T, Bytes], U], count: int, size: int, prepare: Callable[[], None] = lambda: None
    ) -> None:
        self._lead = count + 1
        # Besides the items that are being made, the consumer has up to three.
        self._free = [mmap.mmap(-1, size + LABEL_BYTES) for _ in range(self._lead + 4)]
        self._numbers = {slot: number for number, slot in enumerate(self._free)}
        given = {"work": work, "size": size, "slots": list(self._free)}
        self._processes = forked_processes(count, partial(_begin, given, prepare))
        weakref.finalize(self, self._processes.shutdown, wait=False, cancel_futures=True)

    def map(self, items: Iterable[T]) -> Iterator[U]:
        """The results in order, made a few items ahead."""
        try:
            for future, memory in run_ahead(self._start, items, self._lead):
                pickled, places = future.result()
                yield pickle.loads(pickled, buffers=[memory[place] for place in places])
        except BrokenProcessPool:
            raise InputError(
                "A process that loads images was killed, most likely for lack of memory. "
                f"Lower {machine.WORKERS.name}, or set train.micro_batch."
            ) from None

    def close(self) -> None:
        self._processes.shutdown(cancel_futures=True)

    def _start(self, item: T) -> tuple[Future[Packed], Bytes]:
        if not self._free:  # The consumer keeps its results, so this one comes through the pipe.
            return self._processes.submit(_work, item, None), np.empty(0, np.uint8)
        memory = np.frombuffer(slot := self._free.pop(), np.uint8)
        weakref.finalize(memory, self._free.append, slot)
        future = self._processes.submit(_work, item, self._numbers[slot])
        future.add_done_callback(lambda _: memory)  # Keeps the slot while a worker writes, even if nobody waits for it.
        return future, memory


def _begin(given: dict[str, Any], prepare: Callable[[], None]) -> None:
    _worker.update(given)
    prepare()


def _work(item: Any, slot: int | None) -> Packed:
    work, size = _worker["work"], _worker["size"]
    if slot is None:
        return pickle.dumps(work(item, np.empty(size, np.uint8)), 5), []
    memory, places, used = np.frombuffer(_worker["slots"][slot], np.uint8), [], size

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        nonlocal used
        array = np.frombuffer(buffer.raw(), np.uint8)
        start = array.ctypes.data - memory.ctypes.data
        if not 0 <= start < size:
            start = used + -used % _ALIGNMENT
            if start + len(array) > len(memory):
                return True
            used = start + len(array)
            memory[start:used] = array
        places.append(slice(start, start + len(array)))
        return False

    return pickle.dumps(work(item, memory[:size]), 5, buffer_callback=stays_in_pickle), places
