"""Connects FiftyOne to the lab's database, and keeps it out of the user's home folder."""

import errno
import os
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from detlab.data.mongodb import LOOPBACK, serving
from detlab.errors import InputError
from detlab.study import machine

_OUT_OF_DISK_SPACE = 14031
"""MongoDB's code. It builds no index with less than 500 MB free."""


def check_port(port: int) -> None:
    """FiftyOne would join whichever of its apps has the port, and so show another database."""
    try:
        socket.create_server((LOOPBACK, port or -1)).close()
    except (OSError, OverflowError):
        raise InputError(f"Port {port} is in use or not allowed. Choose another with --port.") from None


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def own_home(folder: Path) -> Iterator[None]:
    """FiftyOne has no setting for some of what it keeps under HOME, which it looks up as it is imported."""
    folder.mkdir(parents=True, exist_ok=True)
    with _environment(HOME=str(folder), PYTHONUSERBASE=site.getuserbase()):
        yield


@contextmanager
def connected(folder: Path) -> Iterator[None]:
    """Use the team's MongoDB, or else run one in `folder`."""
    with ExitStack() as stack:
        address = machine.MONGODB.get() or stack.enter_context(_local_server(folder))
        stack.enter_context(_environment(**{machine.MONGODB.name: address}))
        with own_home(folder):
            import fiftyone
            from fiftyone.core.odm import database
            from pymongo.errors import PyMongoError

        fiftyone.config.database_uri = address
        stack.callback(_disconnect)
        try:
            database.get_db_conn()
        except (ConnectionError, RuntimeError, ValueError, PyMongoError) as error:
            raise _failure(error) from None
        try:
            yield
        except PyMongoError as error:
            raise _failure(error) from None


def _failure(error: Exception) -> Exception:
    cause = str(error).partition(", full error:")[0]
    if getattr(error, "code", None) == _OUT_OF_DISK_SPACE:
        return OSError(errno.ENOSPC, f"MongoDB: {cause}")
    return InputError(f"MongoDB cannot be used: {cause}. Check {machine.MONGODB.name}, or unset it.")


def _disconnect() -> None:
    """Or FiftyOne would wait, at exit or in the next lab that this process opens, for a server that is gone."""
    from fiftyone.core.odm import database
    from fiftyone.factory import repo_factory

    database._disconnect()
    repo_factory._db = None
    repo_factory.RepositoryFactory.repos.clear()


@contextmanager
def _local_server(folder: Path) -> Iterator[str]:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / "mongo.lock", timeout=0))
            files = folder / "mongo"
        except Timeout:
            # Another `detlab browse` has the lab's database open.
            files = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mongo-", dir=folder)))
        yield stack.enter_context(serving(files))
