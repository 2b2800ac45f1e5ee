"""Runs a command, and everything that it starts, only for as long as this process's standard input stays open.

The kernel closes that pipe however its holder ends, so not even `kill -9` of a flow, a Ray worker or `detlab up` leaves
a trainer or a server behind.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial

GRACE_SECONDS = 15
_PR_SET_PDEATHSIG = 1


def main(command: list[str]) -> int:
    signal.signal(signal.SIGINT, lambda *_: None)
    # Ray kills the direct children of a worker that ends, so the command must not outlive this process either.
    die_with_parent = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=die_with_parent)
    released = threading.Event()

    def watch() -> None:
        os.read(0, 1)
        released.set()
        # An interrupt first: DVC then releases its locks, and a server closes its database.
        os.killpg(0, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_SECONDS)
        os.killpg(0, signal.SIGKILL)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    status = child.wait()
    if released.is_set():
        watcher.join()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
