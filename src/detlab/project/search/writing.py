"""Adds a search's winner and its nearest rivals to params.yaml, and stores its trials for the report."""

import io
import itertools
from collections.abc import Callable
from typing import Any

from ruamel.yaml.comments import CommentedMap

from detlab.deploy.runtimes import find_device
from detlab.files import write_json
from detlab.project.search.running import Search
from detlab.project.search.space import PREFIX
from detlab.report.search_record import SearchRecord, TrialRow
from detlab.study import devices
from detlab.study.grid import add_entries
from detlab.study.reading import read_document, read_study, yaml
from detlab.study.schema import Study


def _free_name(wanted: str, is_taken: Callable[[str], bool]) -> str:
    names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not is_taken(name))


def _variant(row: TrialRow) -> dict[str, Any]:
    return {"precision": row.precision, "input": {"width": row.input[0], "height": row.input[1]}}


def _name(search: Search, study: Study, row: TrialRow) -> str:
    """The one that an earlier call gave this trial, or else a new one."""
    variants = study.targets[search.target].runs

    def is_another(name: str) -> bool:
        same = name in variants and variants[name].model_dump() == _variant(row)
        return name in study.all_runs and not (same and study.all_runs[name] == search.space.run(row.run))

    return _free_name(f"{PREFIX}{row.number}", is_another)


def _section(parent: CommentedMap, key: str) -> CommentedMap:
    """New keys go first, where they cannot come between a comment and what it describes."""
    if key not in parent:
        parent.insert(0, key, CommentedMap())
    return parent[key]


def _with_exports(search: Search, new: list[TrialRow]) -> str:
    """params.yaml with these runs exported, each in its own input and precision, and held to the limit."""
    document = read_document(search.lab.params)
    document.setdefault("exports", []).extend(row.name for row in new)
    target = document["targets"][search.target]
    target.fa.set_block_style()
    for row in new:
        _section(target, "runs")[row.name] = variant = CommentedMap(_variant(row))
        variant.fa.set_flow_style()
    limits = _section(document.setdefault("registry", CommentedMap()), "max_latency_ms")
    if search.target not in limits:
        limits.insert(0, search.target, search.limit_ms, "from `detlab search`")
    yaml().dump(document, text := io.StringIO())
    return text.getvalue()


def write_winner(search: Search, leaders: list[TrialRow]) -> SearchRecord:
    """Earlier winners stay in the study, since they may have been trained."""
    lab, base = search.lab, search.space.base
    study = read_study(lab.params)  # It may have been edited while the search ran.
    for row in leaders:
        row.name = _name(search, study, row)
    winner, *rivals = names = [str(row.name) for row in leaders]
    table: dict[str, Any] = {"title": f"The best within {search.limit_ms:g} ms on {search.target}"}
    if base in study.all_runs:
        table |= {"baseline": base, "rows": names} | ({"against": dict.fromkeys(rivals, winner)} if rivals else {})
    else:
        table |= {"baseline": winner, "rows": rivals}

    def is_another(name: str) -> bool:
        if name in study.tables:
            return study.tables[name].model_dump(exclude_unset=True) != table
        return (lab.searches / f"{name}.json").exists()

    name = _free_name(f"{PREFIX}{search.target}"[:90], is_another)
    new = [row for row in leaders if row.name not in study.all_runs]
    entries = {"runs": {str(row.name): row.run for row in new}, "tables": {} if name in study.tables else {name: table}}
    if any(entries.values()):
        add_entries(lab.params, _with_exports(search, new), {key: each for key, each in entries.items() if each})
    named = {row.number: row for row in leaders}
    record = SearchRecord(
        table=name,
        target=search.target,
        hardware=devices.describe(str(find_device(search.watch.target))),
        limit_ms=search.limit_ms,
        latency_name=study.registry.latency_name,
        winner=leaders[0].number,
        trials=[named.get(row.number, row) for row in search.rows()],
    )
    write_json(lab.searches / f"{name}.json", record.model_dump(mode="json"))
    return record
