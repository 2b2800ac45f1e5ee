"""Where MLflow's records are: the lab's own SQLite database, or a team's server."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from detlab.errors import InputError
from detlab.files import remove_drafts, replacing
from detlab.study import machine
from detlab.study.lab import Lab
from detlab.tracking.credentials import redact, split_login

if TYPE_CHECKING:
    from mlflow import MlflowClient

# MLflow's own defaults wait for minutes on a server that is down.
_CLIENT_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "60",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


class Unreachable(InputError):
    """The server is down or overloaded, or the database is full or locked."""


@dataclass(frozen=True)
class Store:
    folder: Path | None
    """The lab's own database and artifacts; None where a team's store is used."""
    uri: str
    login: tuple[str, str] | None = None

    @classmethod
    def of(cls, lab: Lab | None = None) -> "Store":
        """The store that this machine is set to use, else the lab's own."""
        if address := machine.MLFLOW.get():
            return cls(None, *split_login(address))
        folder = (lab or Lab.find()).state / "mlflow"
        return cls(folder, _sqlite_uri(folder / "mlflow.db"))

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def database(self) -> Path | None:
        return self.folder and self.folder / "mlflow.db"

    @property
    def artifacts(self) -> str | None:
        """Where experiments keep their files; a team's store chooses for itself."""
        return (self.folder / "artifacts").as_uri() if self.folder else None

    def _follow_move(self, client: "MlflowClient") -> None:
        """Point the lab's database at the artifacts beside it, if the lab was moved, copied or restored."""
        from mlflow.entities import ViewType

        if not (self.database and self.artifacts):
            return
        tail = "/" + "/".join(self.artifacts.split("/")[-3:])
        places = [experiment.artifact_location for experiment in client.search_experiments(ViewType.ALL)]
        for old in {place.rpartition(tail)[0] + tail for place in places if tail in place} - {self.artifacts}:
            _replace_prefix(self.database, old, self.artifacts)

    @contextmanager
    def connect(self) -> Iterator["MlflowClient"]:
        """A client whose failures are raised as InputError, with no credentials in the message."""
        for name, value in _CLIENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        if self.login:
            os.environ.update(MLFLOW_TRACKING_USERNAME=self.login[0], MLFLOW_TRACKING_PASSWORD=self.login[1])
        import mlflow
        import requests
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import OperationalError

        try:
            if self.database:
                _create(self.database)
            with _as_default(self.uri):
                self._follow_move(client := mlflow.MlflowClient(self.uri, self.uri))
                yield client
        except (MlflowException, requests.RequestException, OperationalError) as error:
            cause = error.__context__ if isinstance(error, MlflowException) else error
            if isinstance(cause, OperationalError):
                raise Unreachable(redact(f"MLflow's database at {self.uri} cannot be used: {cause.orig}.")) from None
            down = (requests.ConnectionError, requests.Timeout, requests.exceptions.RetryError)
            if isinstance(error, down) or isinstance(error.__context__, down):
                raise Unreachable(
                    f"MLflow at {redact(self.uri)} does not answer. Start it, or correct {machine.MLFLOW.name}."
                ) from None
            raise InputError(redact(f"MLflow at {self.uri} refused: {error}")) from None


@contextmanager
def _as_default(uri: str) -> Iterator[None]:
    """Artifact stores look their server up globally. A program that calls `detlab.load` gets its own choice back."""
    import mlflow

    setting = os.environ.get(machine.MLFLOW.name)
    earlier = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None

    def choose(address: str | None) -> None:
        mlflow.set_tracking_uri(address)  # type: ignore[arg-type]  # None unsets it.
        # It exports the address too, which detlab would then take for a team's store.
        os.environ.pop(machine.MLFLOW.name, None)
        if setting is not None:
            os.environ[machine.MLFLOW.name] = setting

    choose(uri)
    try:
        yield
    finally:
        choose(None if earlier == setting else earlier)


def _replace_prefix(database: Path, old: str, new: str) -> None:
    """MLflow stores absolute addresses and has no call that changes one. Trying every text column needs no schema."""
    text_columns = """
        SELECT tables.name, columns.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
        WHERE tables.type = 'table' AND (columns.type LIKE '%CHAR%' OR columns.type LIKE '%TEXT%')
    """
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        for table, column in connection.execute(text_columns).fetchall():
            connection.execute(
                f"""UPDATE "{table}" SET "{column}" = :new || substr("{column}", length(:old) + 1)
                WHERE substr("{column}", 1, length(:old)) = :old""",
                {"old": old, "new": new},
            )


def _sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def _create(database: Path) -> None:
    """MLflow cannot open a database whose creation was interrupted, so it is made under another name first."""
    from mlflow import MlflowClient

    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.with_suffix(".lock")):
        if not database.exists():
            remove_drafts(database.parent)
            with replacing(database) as draft:
                MlflowClient(_sqlite_uri(draft))
