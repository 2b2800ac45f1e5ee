"""The few files from which a worker makes its own copy of a lab. The rest comes from the DVC remote."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from detlab.errors import InputError
from detlab.files import remove, write_text
from detlab.stages.recipe import user_files
from detlab.stages.source_code import CHECKOUT_MARK, is_own_code
from detlab.study import machine
from detlab.study.lab import Lab
from detlab.study.schema import Study

_PROJECT = ("dvc.yaml", "params.yaml", ".dvc/config", ".dvc/config.local")


class WorkerCopy:
    """Not a dataclass: Prefect would copy one field by field, and its `repr` would show the remote's credentials."""

    def __init__(self, lab: Lab, study: Study) -> None:
        wanted = [*_PROJECT]
        for name in study.all_runs:
            for file in user_files(lab, study, name):
                if Path(file).is_absolute():
                    continue
                if ".." in Path(file).parts:
                    raise InputError(f"Run '{name}' reads {file}, which no worker can reach. Copy it into the lab.")
                wanted.append(file)
        paths = (path for file in wanted for path in (lab.root / file, *(lab.root / file).rglob("*")))
        self._files = {path.relative_to(lab.root).as_posix(): path.read_bytes() for path in paths if path.is_file()}
        if is_own_code(lab):
            self._files[CHECKOUT_MARK] = b""
        self._commit = lab.commit

    @contextmanager
    def unpacked(self, dvc_lock: bytes) -> Iterator[Lab]:
        """A lab for one stage, which only this user can read. The node's copies share one DVC cache."""
        from dvc.config import Config

        node = machine.cache_folder() / "worker"
        node.mkdir(parents=True, exist_ok=True)
        with FileLock(node / "lock"):
            _remove_abandoned(node)
            root = Path(tempfile.mkdtemp(prefix="lab-", dir=node))
            held = FileLock(root / "lock").acquire()
        with held:
            try:
                for name, content in (self._files | {"dvc.lock": dvc_lock}).items():
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    (root / name).write_bytes(content)
                # A stored model names the lab's commit, and needs none of its history.
                subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)
                if self._commit:
                    write_text(root / ".git/HEAD", f"{self._commit}\n")
                with Config(str(root / ".dvc")).edit("local") as config:
                    config["core"] |= {
                        "no_scm": True,
                        "autostage": False,
                        "site_cache_dir": str(root / ".dvc/tmp/site"),
                    }
                    config["cache"] = {"dir": str(node / "dvc"), "type": "reflink,hardlink,copy"}
                yield Lab(root)
            finally:
                remove(root)


def _remove_abandoned(node: Path) -> None:
    for folder in node.glob("lab-*"):
        with suppress(Timeout, FileNotFoundError), FileLock(folder / "lock", timeout=0):
            remove(folder)
