"""Edits a study's document in place, keeping its comments: adds a grid of runs, or keeps only some tables."""

import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from detlab.errors import InputError, nearest
from detlab.study.reading import assign, validate, yaml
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


def _on_one_line(value: Any) -> Any:
    node = CommentedMap(value) if isinstance(value, dict) else CommentedSeq(value)
    node.fa.set_flow_style()
    return node


def _add(document: CommentedMap, section: str, name: str, value: Any) -> None:
    entries = document.setdefault(section, CommentedMap())
    entries.fa.set_block_style()
    if entries:
        # The comment that opens the next section hangs on this section's last entry.
        last = next(reversed(entries))
        if (comment := entries.ca.items.pop(last, None)) is not None:
            own, _, following = (comment[2].value if comment[2] else "").partition("\n")
            if own:
                entries.yaml_add_eol_comment(own, last, comment[2].column)
            if following:
                comment[2].value = f"\n{following}"
                entries.ca.items[name] = [None, None, comment[2], None]
    entries[name] = _on_one_line(value)


def _name(base: str, point: Sequence[tuple[str, Any]]) -> str:
    words = " ".join(f"{key.rpartition('.')[2]} {json.dumps(value)}" for key, value in point)
    return "-".join([base, *re.findall("[a-z0-9_]+", words.lower().replace(".", "_"))])


def _meaning(run: Run) -> dict[str, Any]:
    """Equal for two runs that train the same thing, however their defaults are spelled."""
    switches = {switch: run.is_on(switch) for switch in ("dsg", "msg", "msnfca", "psienet", "laed")}
    meaning = run.model_dump() | switches | {"loss": run.box_loss}
    if isinstance(run, Student):
        meaning["distill"] |= {"alpha": run.distill.weight, "maps": run.distill.parts}
    return meaning


def add_grid(document: CommentedMap, axes: list[str], base: str, table: str) -> dict[str, bool]:
    """Gives each row of the new table, and whether its run is new: a run that the study already has is reused."""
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

    home = next(section for section in RUN_SECTIONS if base in document[section])
    known = {name: _meaning(run) for name, run in (study.runs | study.students).items()}
    rows: dict[str, bool] = {}
    for point in points:
        settings = _plain(document[home][base])
        if home == "teachers":
            settings.pop("seed", None)
        assign(settings, (f"{key}={json.dumps(value)}" for key, value in point))
        settings = _plain(settings)
        if settings.get("teacher", "") is None:
            settings = {key: value for key, value in settings.items() if key not in ("teacher", "distill")}
        section, name = "students" if "teacher" in settings else "runs", _name(base, point)
        trial = {"seeds": [0], "targets": {}, "runs": {}, "students": {}, section: {name: settings}}
        shared = {key: _plain(document[key]) for key in ("train", "teachers") if key in document}
        meaning = _meaning(validate(Study, trial | shared, "The grid").all_runs[name])
        if twin := next((other for other in (base, *known) if known.get(other) == meaning), None):
            rows.setdefault(twin, False)
            continue
        if name in known:
            raise InputError(f"{SOURCE} already has a run '{name}' with other settings. Rename it first.")
        _add(document, section, name, settings)
        known[name], rows[name] = meaning, True
    rows.pop(base, None)
    if not rows:
        raise InputError(f"Every run of this grid is the same as '{base}'. Give other values.")
    _add(document, "tables", table, {"baseline": base, "rows": list(rows)})
    validate(Study, document, SOURCE)
    return rows


def _keep(document: CommentedMap, section: str, names: set[str]) -> None:
    entries = document[section]
    for name in [name for name in entries if name not in names]:
        del entries[name]
    if not entries:
        document[section] = CommentedMap()
        document.ca.items.pop(section, None)


def keep_tables(document: CommentedMap, names: list[str]) -> None:
    """Drop every other table, and whatever only they need. The paper stays whole, so its audit says what was not run."""
    study = validate(Study, document, SOURCE)
    for name in names:
        if name not in study.tables:
            raise InputError(f"--table: there is no table '{name}'. {nearest(name, study.tables)}")
    needed = {member for name in names for member in study.tables[name].members}
    needed |= {student.teacher for name, student in study.students.items() if name in needed}
    _keep(document, "tables", set(names))
    for section in RUN_SECTIONS:
        _keep(document, section, needed)
    for listed in (document.get("exports", []), document.get("evaluate", {}).get("test", [])):
        for name in [name for name in listed if name not in needed]:
            listed.remove(name)
