"""A registered model in MLflow: its versions, their files, and the aliases `champion` and `challenger`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from detlab.errors import InputError, nearest
from detlab.files import replacing, value_digest
from detlab.study import machine
from detlab.study.lab import Lab
from detlab.study.reading import read_study
from detlab.study.schema import Study
from detlab.tracking.registry.decisions import PREFIX, Decision, read_decisions
from detlab.tracking.registry.version_record import VersionRecord
from detlab.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

CHAMPION, CHALLENGER = "champion", "challenger"
# What a version's folder holds beside MLflow's own files.
STORED_MODEL = "data/model"
RECORD = "evidence.json"


class Version:
    """One version of a registered model, with its tags and the files in its folder."""

    def __init__(self, client: "MlflowClient", name: str, number: str) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        self._client, self._name, self.number = client, name, str(number)
        self._entity = client.get_model_version(name, self.number)
        self._files = get_artifact_repository(client.get_model_version_download_uri(name, self.number))

    @property
    def tags(self) -> dict[str, str]:
        return self._entity.tags

    def tag(self, key: str, value: str) -> None:
        if self.tags.get(key) != value:
            self._client.set_model_version_tag(self._name, self.number, key, value)
            self.tags[key] = value

    def describe(self, text: str) -> None:
        if self._entity.description != text:
            self._client.update_model_version(self._name, self.number, text)

    def has(self, path: str) -> bool:
        return any(file.path == path for file in self._files.list_artifacts(path.rpartition("/")[0] or None))

    def read(self, name: str) -> str | None:
        if not self.has(name):
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self._files.download_artifacts(name, scratch)).read_text(encoding="utf-8")

    def write(self, name: str, text: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch) / name).write_text(text, encoding="utf-8")
            self.add(name, file)

    def add(self, path: str, file: Path) -> None:
        if file.is_dir():
            self._files.log_artifacts(str(file), path)
        else:
            self._files.log_artifact(str(file), path.rpartition("/")[0] or None)

    def fetch(self, path: str, into: Path) -> Path:
        into.mkdir(parents=True, exist_ok=True)
        return Path(self._files.download_artifacts(path, str(into)))

    def record(self) -> VersionRecord | None:
        """None for a version that somebody registered without detlab."""
        return VersionRecord.model_validate_json(text) if (text := self.read(RECORD)) else None

    def stored_model(self) -> Path:
        """A copy in this machine's cache."""
        key = value_digest([self._entity.source, self._entity.creation_timestamp])[:16]
        folder = machine.cache_folder() / "registry" / key
        if not folder.exists():
            if not self.has(STORED_MODEL):
                raise InputError(f"Version {self.number} of '{self._name}' holds no model that detlab stored.")
            with replacing(folder) as draft:
                self.fetch(STORED_MODEL, draft)
        return folder / STORED_MODEL


class Registry:
    """One registered model, which need not exist yet. `open_registry` gives a study's."""

    def __init__(self, client: "MlflowClient", name: str) -> None:
        self.client, self.name = client, name

    def _entity(self) -> Any:
        from mlflow.exceptions import MlflowException

        try:
            return self.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def create(self) -> None:
        if self._entity() is None:
            self.client.create_registered_model(self.name)

    @property
    def aliases(self) -> dict[str, str]:
        return {alias: str(number) for alias, number in model.aliases.items()} if (model := self._entity()) else {}

    @property
    def tags(self) -> dict[str, str]:
        return model.tags if (model := self._entity()) else {}

    def numbers(self, condition: str = "") -> list[str]:
        found = self.client.search_model_versions(f"name = '{self.name}'{condition and ' AND '}{condition}")
        return sorted((str(version.version) for version in found), key=int)

    def version(self, number: str) -> Version:
        return Version(self.client, self.name, number)

    def at(self, alias: str) -> Version | None:
        return self.version(number) if (number := self.aliases.get(alias)) else None

    def point(self, alias: str, number: str) -> None:
        self.client.set_registered_model_alias(self.name, alias, number)

    def decisions(self) -> list[Decision]:
        """Oldest first. If a person has moved the alias in MLflow since the last one, that is recorded as another."""
        decisions, champion = read_decisions(self.tags), self.aliases.get(CHAMPION)
        if champion != (last := decisions[-1].champion if decisions else None):
            decisions.append(Decision(action="moved in MLflow", champion=champion, previous=last, who="unknown"))
            self.add_decision(decisions[-1])
        return decisions

    def add_decision(self, decision: Decision) -> None:
        last = max((int(key.removeprefix(PREFIX)) for key in self.tags if key.startswith(PREFIX)), default=0)
        self.client.set_registered_model_tag(self.name, f"{PREFIX}{last + 1:05}", decision.model_dump_json())


@contextmanager
def open_registry(lab: Lab, study: Study) -> Iterator[Registry]:
    """Held by one of the lab's processes at a time, so that no new challenger arrives during a promotion."""
    with Store.of(lab).connect() as client, FileLock(lab.state / "registry.lock"):
        yield Registry(client, study.registered_name)


def download(reference: str) -> Path:
    """The stored model that `models:/NAME@ALIAS`, `NAME@ALIAS` or, in a lab, `@ALIAS` stands for."""
    name, _, alias = reference.removeprefix("models:/").rpartition("@")
    name = name or read_study(Lab.find().params).registered_name
    with Store.of().connect() as client:
        registry = Registry(client, name)
        if version := registry.at(alias):
            return version.stored_model()
        if aliases := registry.aliases:
            raise InputError(f"{reference}: the model '{name}' has no alias '{alias}'. {nearest(alias, aliases)}")
        names = [model.name for model in client.search_registered_models() if model.aliases]
        raise InputError(f"{reference}: no model '{name}' with an alias is registered. {nearest(name, names)}")
