"""Serves the FiftyOne app, and saves its `exclude` tags to the file that curation reads.

Import this only inside `database.connected`.
"""

import sys
import time
import webbrowser
from contextlib import suppress
from pathlib import Path

from fiftyone.core.service import ServerService
from fiftyone.core.utils import to_slug

from detlab.data.browse.database import own_home
from detlab.data.browse.fiftyone_dataset import EXCLUDE, Catalogue
from detlab.data.curation.exclusions import amend_exclusions, read_exclusions
from detlab.data.mongodb import LOOPBACK
from detlab.data.naming import comparable
from detlab.errors import InputError


class Exclusions:
    """Tags the images that the file lists, and from then on writes to it what people tag and untag."""

    def __init__(self, catalogue: Catalogue, path: Path) -> None:
        self.catalogue, self.path = catalogue, path
        listed, train = read_exclusions(path), catalogue.remaining("train")
        catalogue.samples.match_tags(EXCLUDE).untag_samples(EXCLUDE)
        train.select_by("file", [file for file in train.values("file") if comparable(file) in listed]).tag_samples(
            EXCLUDE
        )
        catalogue.samples.create_index("tags")
        self.tagged = self._tagged()

    def _tagged(self) -> set[tuple[str, str]]:
        return set(zip(*self.catalogue.samples.match_tags(EXCLUDE).values(["split", "file"]), strict=True))

    def save(self) -> None:
        if (tagged := self._tagged()) == self.tagged:
            return
        if not self.catalogue.samples.count():
            raise InputError("The dataset was rebuilt in the database while it was open. Run `detlab browse` again.")
        changes = tagged - self.tagged, self.tagged - tagged
        added, removed = ({file for split, file in change if split == "train"} for change in changes)
        for split, file in sorted(changes[0]):
            if split != "train":
                print(f"{file} is not excluded: the {split} split is never changed.", flush=True)
        if added or removed:
            amend_exclusions(self.path, added, removed)
            print(f"{self.path.name}: {len(added)} added, {len(removed)} removed.", flush=True)
        self.tagged = tagged


class _GuardedServer(ServerService):
    """FiftyOne's service, which ends with this process, running the app behind detlab's guards."""

    def __init__(self, dataset: str, port: int) -> None:
        self._dataset = dataset
        super().__init__(port, address=LOOPBACK, do_not_track=True)

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-P", "-m", "detlab.data.browse.server", self._dataset, str(self.port)]


def serve(exclusions: Exclusions, view: str | None, home: Path, port: int, opens: bool) -> None:
    """Until Ctrl-C. `view` is the saved view to start on."""
    with own_home(home):
        server = _GuardedServer(exclusions.catalogue.samples.name, port)
    address = f"http://{LOOPBACK}:{port}/datasets/{exclusions.catalogue.samples.name}"
    address += f"?view={to_slug(view)}" if view else ""
    try:
        with suppress(KeyboardInterrupt):
            print(
                f"Browse at {address}\nTag images `{EXCLUDE}` to leave them out of training. Ctrl-C stops.", flush=True
            )
            if opens:
                webbrowser.open(address)
            while True:
                exclusions.save()
                time.sleep(1)
        exclusions.save()
    finally:
        server.stop()
