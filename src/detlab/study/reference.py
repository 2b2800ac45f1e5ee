"""Writes docs/study.md from the schema: `make docs`."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from detlab.study import machine
from detlab.study.schema import Run, Study

INTRODUCTION = """# Study reference

Every key of `params.yaml`. This page is written from the schema by `make docs`.

Names of runs, tables and targets use `a-z`, `0-9`, `_` and, after the start, `-`. DVC expands `seeds`, `teachers`,
`runs`, `students` and `targets`, so each must be present; write `{}` for an empty one. Paths start from the lab.
Teachers and students take every key of a run as well as their own."""


def _sections(annotation: Any, suffix: str = "") -> Iterator[tuple[type[BaseModel], str]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, suffix
    for member in get_args(annotation):
        yield from _sections(member, suffix + ".NAME" * (get_origin(annotation) is dict))


def _choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for member in get_args(annotation) for choice in _choices(member)]


def _row(key: str, field: FieldInfo) -> str:
    if field.is_required():
        default = "required"
    else:
        default = "" if field.default_factory or field.default is None else f"`{json.dumps(field.default)}`"
    choices = ", ".join(f"`{choice}`" for choice in _choices(field.annotation))
    meaning = (field.description or "").replace("|", "\\|")
    return f"| `{key}` | {default} | {meaning}{f'. Values: {choices}' if choices else ''} |"


def _tables(section: type[BaseModel], place: str, seen: set[type]) -> Iterator[str]:
    if section in seen:
        return
    seen.add(section)
    shared = Run.model_fields if issubclass(section, Run) and section is not Run else {}
    fields = {key: field for key, field in section.model_fields.items() if key not in shared}
    rows = "\n".join(_row(key, field) for key, field in fields.items())
    yield f"## {f'`{place}`' if place else 'Top level'}\n\n| Key | Default | Meaning |\n|---|---|---|\n{rows}"
    for key, field in fields.items():
        for inner, suffix in _sections(field.annotation):
            yield from _tables(inner, f"{place}.{key}{suffix}".lstrip("."), seen)


def reference() -> str:
    variables = (value for value in vars(machine).values() if isinstance(value, machine.Variable))
    environment = (
        "## Settings of a machine\n\nThese are environment variables, so they stay out of git and rerun nothing.\n\n"
        "| Variable | Meaning |\n|---|---|\n" + "\n".join(f"| `{each.name}` | {each.meaning} |" for each in variables)
    )
    return "\n\n".join([INTRODUCTION, *_tables(Study, "", set()), environment]) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
