"""The studies and the DAG that ship with detlab, and making a lab from them."""

import io
import shutil
from collections.abc import Sequence
from pathlib import Path

from ruamel.yaml.comments import CommentedMap

import detlab
from detlab.errors import InputError, nearest
from detlab.files import file_digest, write_text
from detlab.study import dag
from detlab.study.data import FIFTYONE
from detlab.study.grid import keep_tables
from detlab.study.lab import Lab
from detlab.study.reading import assign, read_document, validate, yaml
from detlab.study.schema import Study
from detlab.study.sources import source_argument

_PACKAGE = Path(detlab.__file__).parent
# A wheel carries a copy of what a checkout has at its root.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1]
IGNORED = ("/.detlab/", "/data/", "/runs/", "/reports/", "/dvc_plots/", "__pycache__/")
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted((SHIPPED / "pipelines").glob("*.yaml"))}


def shipped_dag() -> str:
    return dag.with_starts((SHIPPED / "dvc.yaml").read_text(encoding="utf-8"), {})


def compose(
    name: str, data: Path | str | None = None, assignments: Sequence[str] = (), tables: Sequence[str] = ()
) -> str:
    """A preset's text with the user's changes, comments kept."""
    if name not in presets():
        raise InputError(f"There is no study '{name}'. {nearest(name, presets())}")
    document = read_document(presets()[name])
    if data is not None:
        document["data"]["source"] = source = source_argument(str(data))
        if not source.startswith(FIFTYONE) and not Path(source).exists():
            raise InputError(f"--data: {data} does not exist. Give the folder that holds the dataset.")
        document["data"].pop("demo", None)
    return with_changes(document, name, assignments, tables)


def with_changes(document: CommentedMap, name: str, assignments: Sequence[str], tables: Sequence[str]) -> str:
    if tables:
        keep_tables(document, list(tables))
    assign(document, assignments)
    text = io.StringIO()
    yaml().dump(document, text)
    validate(Study, yaml().load(text.getvalue()), name)
    return text.getvalue()


def _write_study(lab: Lab, text: str) -> None:
    write_text(lab.params, text)
    write_text(lab.state / "preset.sha256", file_digest(lab.params))


def check_new_folder(folder: Path) -> None:
    if folder.is_file() or (folder.is_dir() and any(path.name != ".git" for path in folder.iterdir())):
        raise InputError(f"{folder} is not empty. Choose a new folder, or change a lab's study with `detlab use`.")
    if not shutil.which("git"):
        raise InputError("A lab is a git repository, and git is not installed. Install git.")


def create_lab(folder: Path, study: str) -> Lab:
    check_new_folder(folder)
    lab = Lab(folder.resolve())
    _write_study(lab, study)
    write_text(lab.dag, shipped_dag())
    write_text(lab.root / ".gitignore", "".join(f"{line}\n" for line in IGNORED))
    write_text(lab.root / ".dvc/config", DVC_CONFIG)
    write_text(lab.root / ".dvc/.gitignore", "/config.local\n/tmp\n/cache\n")
    # Status 1 means that the folder is in a repository which does not ignore it. The lab then joins that one.
    joins = lab.git("check-ignore", "--quiet", "params.yaml").returncode == 1
    for command in [["add", "."]] if joins else [["init", "--quiet"], ["add", "."]]:
        if (done := lab.git(*command)).returncode:
            raise InputError(f"`git {command[0]}` failed in {lab.root}: {done.stderr.strip()}")
    # DVC's experiments need a first commit, also where git has not been told who the user is.
    anonymous = lab.git("var", "GIT_COMMITTER_IDENT").returncode
    identity = ["-c", "user.name=detlab", "-c", "user.email="] if anonymous else []
    if (done := lab.git(*identity, "commit", "--quiet", "--message", "Start the lab", "--", ".")).returncode:
        print(f"The lab's files are staged but not committed: {done.stderr.strip()}")
    return lab


def switch_study(lab: Lab, study: str) -> None:
    note = lab.state / "preset.sha256"
    untouched = note.is_file() and note.read_text() == file_digest(lab.params)
    committed = lab.git("rev-parse", "HEAD:./params.yaml").stdout
    if not untouched and not (committed and committed == lab.git("hash-object", "params.yaml").stdout):
        raise InputError(
            "params.yaml has edits that are not committed, and they would be lost. "
            "Keep them with `git commit params.yaml`, or drop them with `git restore params.yaml`."
        )
    _write_study(lab, study)
