"""Child processes that share this machine's cores, and never outlive the process that started them."""

import atexit
import ctypes
import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from detlab.study import devices, machine

MOST_WORKERS = 4
"""Each holds PyTorch and a model."""
_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


def end_with_parent(by: signal.Signals) -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, by)


def _begin(threads: int) -> None:
    end_with_parent(signal.SIGKILL)
    if (parent := multiprocessing.parent_process()) and not parent.is_alive():
        os._exit(1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.
    atexit.register(gc.freeze)
    os.environ[machine.THREADS.name] = str(threads)


def fresh_processes(count: int, threads: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _begin, (threads,))


@contextmanager
def killed_on_error(pool: ProcessPoolExecutor) -> Iterator[ProcessPoolExecutor]:
    """For long work that can be resumed. A pool's own exit would hold the error back until that work has ended."""
    with pool:
        try:
            yield pool
        except BaseException:
            pool.kill_workers()
            raise


def _begin_forked(prepare: Callable[[], None]) -> None:
    gc.freeze()  # Collecting the parent's objects would copy their pages, and could free its GPU tensors.
    _begin(1)
    prepare()


def forked_processes(count: int, prepare: Callable[[], None]) -> ProcessPoolExecutor:
    """Copies of this process, made at the first `submit`. Each calls `prepare` once, which need not pickle."""
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _begin_forked, (prepare,))


def side_by_side[T, U](work: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """`map`, for work that spends much of its time on one core. A GPU's memory is left to one process."""
    count = min(len(items), machine.threads(), MOST_WORKERS)
    if count < 2 or devices.torch_device() != "cpu":
        yield from map(work, items)
        return
    with fresh_processes(count, machine.threads() // count) as processes:
        yield from processes.map(work, items)
