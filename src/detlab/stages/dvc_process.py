"""The DVC process that started this stage."""

import os
import re
import threading
import time
from contextlib import suppress

import psutil


def _ancestors() -> list[psutil.Process]:
    """Up to DVC itself; none where the stage was started by hand."""
    found: list[psutil.Process] = []
    if "DVC_STAGE" in os.environ:
        for ancestor in psutil.Process().parents():
            found.append(ancestor)
            if "DVC_STAGE" not in ancestor.environ():
                break
    return found


def is_forced() -> bool:
    """Whether DVC was given `--force`, which it tells a stage in no other way."""
    arguments = [argument for dvc in _ancestors()[-1:] for argument in dvc.cmdline()]
    return any(re.fullmatch(r"--force(-downstream)?|-[a-zA-Z]*f[a-zA-Z]*", argument) for argument in arguments)


def exit_with_dvc() -> None:
    """A stage that outlived a killed DVC would work beside its own replacement, and never be recorded."""
    watched = _ancestors()

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while all(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in watched):
                time.sleep(0.5)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        os._exit(1)

    if watched:
        threading.Thread(target=watch, daemon=True).start()
