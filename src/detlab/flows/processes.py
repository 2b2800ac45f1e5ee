"""Child processes that end with their owner, and whose output holds no credentials."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from detlab.flows import supervisor
from detlab.tracking.credentials import redact


class Child:
    """`python -m MODULE ARGUMENTS`, in this environment."""

    def __init__(self, command: Sequence[str], folder: Path, variables: Mapping[str, str] = {}) -> None:
        # DVC's stages call `detlab` by name, and a scheduler or Ray may have been started without this PATH.
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__, sys.executable, "-P", "-m", *command],
            cwd=folder,
            env={**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1", **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            text=True,
            errors="replace",
        )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def follow(self, log: Callable[[str], object]) -> int:
        """Pass each line on until the process ends, and give its exit status."""
        assert self._process.stdout
        try:
            with self._process.stdout as output:
                for line in output:
                    if line.strip():
                        log(redact(line.rstrip()))
            return self._process.wait()
        finally:
            self.release()

    def follow_into(self, file: Path) -> None:
        def write() -> None:
            with file.open("w", encoding="utf-8") as stream:
                self.follow(lambda line: print(line, file=stream, flush=True))

        file.parent.mkdir(parents=True, exist_ok=True)
        threading.Thread(target=write, daemon=True).start()

    def release(self) -> None:
        """Ask it to end, without waiting."""
        assert self._process.stdin
        self._process.stdin.close()

    def stop(self) -> None:
        self.release()
        self._process.wait()
