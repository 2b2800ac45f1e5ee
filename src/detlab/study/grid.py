"""Edits a study, keeping its comments: adds a grid of runs, or keeps only some tables."""

import io
import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAMLError
from ruamel.yaml.comments import CommentedMap

from detlab.errors import InputError, nearest
from detlab.files import write_text
from detlab.study.reading import assign, read_document, validate, yaml
from detlab.study.schema import RUN_SECTIONS, Run, Student, Study

SOURCE = "params.yaml"
MOST_RUNS = 1000


def _axis(argument: str) -> list[tuple[str, Any]]:
    key, _, text = argument.partition("=")
    try:
        values = _plain(yaml().load(f"[{text}]"))
    except (YAMLError, TypeError):
        values = []
    if not key or not values or not isinstance(values, list):
        raise InputError(f"'{argument}' is not a setting with its values. Write KEY=A,B, such as train.lr=0.01,0.02.")
    return [(key, value) for value in values]


def _plain(value: Any) -> Any:
    """A copy with no comments, anchors or styles."""
    return json.loads(json.dumps(value))


def add_entries(params: Path, text: str, new: dict[str, dict[str, Any]]) -> None:
    """Write `text` to params.yaml, with these entries at the end of each section."""
    try:
        for section, entries in new.items():
            text = _added(text, section, entries)
        validate(Study, yaml().load(text), SOURCE)
    except YAMLError:
        raise InputError(
            f"{SOURCE} cannot be added to as it is laid out. Start each section on its own line."
        ) from None
    write_text(params, text)


def _added(text: str, section: str, new: dict[str, Any]) -> str:
    """The text with entries at the end of a section. A YAML writer would move the comments that follow them."""
    document, lines = yaml().load(text), text.rstrip("\n").split("\n")
    writer, flow = yaml(), io.StringIO()
    writer.default_flow_style = True
    writer.dump_all([{name: value} for name, value in new.items()], flow)
    written = [line.removeprefix("--- ")[1:-1] for line in flow.getvalue().splitlines()]
    if section not in document:
        return "\n".join([*lines, "", f"{section}:", *(f"  {entry}" for entry in written), ""])
    entries = document[section]
    line, column = entries.lc.line, entries.lc.col
    if not entries:
        lines[line] = re.sub(r"\s*\{\s*\}", "", lines[line], count=1)
        lines[line + 1 : line + 1] = [f"  {entry}" for entry in written]
    elif entries.fa.flow_style():
        lines[line] = f"{lines[line][: column + 1]}{', '.join(written)}, {lines[line][column + 1 :]}"
    else:
        end = min((start for start, *_ in document.lc.data.values() if start > line), default=len(lines))
        while re.fullmatch(r"\s*|#.*", lines[end - 1]):
            end -= 1
        lines[end:end] = [" " * entries.lc.key(next(iter(entries)))[1] + entry for entry in written]
    return "\n".join([*lines, ""])


def _name(base: str, point: Sequence[tuple[str, Any]], unnamed: set[str]) -> str:
    words = " ".join(f"{key.rpartition('.')[2]} {json.dumps(value)}" for key, value in point if key not in unnamed)
    return "-".join([base, *re.findall("[a-z0-9_]+", words.lower().replace(".", "_"))])


def _meaning(run: Run) -> dict[str, Any]:
    """Equal for two runs that train the same thing, however their defaults are spelled."""
    switches = {switch: run.is_on(switch) for switch in ("dsg", "msg", "msnfca", "psienet", "laed")}
    meaning: dict[str, Any] = {**run.model_dump(), **switches, "loss": run.box_loss, "backbone": run.timm_name}
    if isinstance(run, Student):
        meaning["distill"] |= run.distill.meaning
    return meaning


def add_grid(params: Path, axes: list[str], base: str, table: str) -> dict[str, bool]:
    """Gives each row of the new table, and whether its run is new: a run that the study already has is reused."""
    document = read_document(params)
    study = validate(Study, document, SOURCE)
    if base not in study.all_runs:
        raise InputError(f"--base: there is no run '{base}'. {nearest(base, study.all_runs)}")
    if table in study.tables:
        raise InputError(f"--table: {SOURCE} already has a table '{table}'. Choose another name.")
    values = [_axis(argument) for argument in axes]
    if len({axis[0][0] for axis in values}) < len(values):
        raise InputError("A setting is given twice. List all its values at once, as KEY=A,B.")
    points = list(itertools.islice(itertools.product(*values), MOST_RUNS + 1))
    if len(points) > MOST_RUNS:
        raise InputError(f"This grid has more than {MOST_RUNS} runs. Give fewer values.")

    # The other settings already say what is taken from a plugin that all the rows share.
    unnamed = (
        {"plugin"} if len(values) > 1 and all(len(axis) == 1 for axis in values if axis[0][0] == "plugin") else set()
    )
    home = next(section for section in RUN_SECTIONS if base in document[section])
    known = {name: _meaning(run) for name, run in (study.runs | study.students).items()}
    rows: dict[str, bool] = {}
    new: dict[str, dict[str, Any]] = {}
    for point in points:
        settings = _plain(document[home][base])
        if home == "teachers":
            settings.pop("seed", None)
        assign(settings, (f"{key}={json.dumps(value)}" for key, value in point))
        settings = _plain(settings)
        if settings.get("teacher", "") is None:
            settings = {key: value for key, value in settings.items() if key not in ("teacher", "distill")}
        section, name = "students" if "teacher" in settings else "runs", _name(base, point, unnamed)
        trial = {"seeds": [0], "targets": {}, "runs": {}, "students": {}, section: {name: settings}}
        shared = {key: _plain(document[key]) for key in ("train", "teachers") if key in document}
        meaning = _meaning(validate(Study, trial | shared, "The grid").all_runs[name])
        if twin := next((other for other in (base, *known) if known.get(other) == meaning), None):
            rows.setdefault(twin, False)
            continue
        if name in known or name in study.teachers:
            raise InputError(f"{SOURCE} already has a run '{name}' with other settings. Rename it first.")
        new.setdefault(section, {})[name] = settings
        known[name], rows[name] = meaning, True
    rows.pop(base, None)
    if not rows:
        raise InputError(f"Every run of this grid is the same as '{base}'. Give other values.")
    new["tables"] = {table: {"baseline": base, "rows": list(rows)}}
    add_entries(params, params.read_text(encoding="utf-8-sig"), new)
    return rows


def _keep(document: CommentedMap, section: str, names: set[str]) -> None:
    entries = document[section]
    for name in [name for name in entries if name not in names]:
        del entries[name]
    if not entries:
        document[section] = CommentedMap()
        document.ca.items.pop(section, None)


def keep_tables(document: CommentedMap, names: list[str]) -> None:
    """Drop every other table, and whatever only they need. The paper stays, so its audit says what was not run."""
    study = validate(Study, document, SOURCE)
    for name in names:
        if name not in study.tables:
            raise InputError(f"--table: there is no table '{name}'. {nearest(name, study.tables)}")
    needed = {member for name in names for member in study.tables[name].members}
    needed |= {study.registry.first_champion} if study.registry.first_champion else set()
    needed |= {student.teacher for name, student in study.students.items() if name in needed}
    _keep(document, "tables", set(names))
    for section in RUN_SECTIONS:
        _keep(document, section, needed)
    for target in document["targets"].values():
        for name in target.get("runs", {}).keys() - needed:
            del target["runs"][name]
    for listed in (document.get("exports", []), document.get("evaluate", {}).get("test", [])):
        for name in [name for name in listed if name not in needed]:
            listed.remove(name)
