"""Reads a study from YAML, and says where and why it is wrong."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap

from detlab.errors import InputError, nearest
from detlab.study.schema import RUN_SECTIONS, Study


def yaml() -> YAML:
    """YAML 1.2, as DVC reads it, keeping comments and line numbers."""
    parser = YAML()
    parser.width = 4096
    parser.preserve_quotes = True
    return parser


def read_document(path: Path) -> CommentedMap:
    try:
        document = yaml().load(path.read_bytes())
    except (OSError, YAMLError) as error:
        raise InputError(f"{path} cannot be read as YAML: {error}") from None
    if not isinstance(document, CommentedMap):
        raise InputError(f"{path} must be a mapping of settings, such as `seeds: [0]`.")
    return document


def read_study(path: Path) -> Study:
    return validate(Study, read_document(path), path.name)


def assign(document: dict[str, Any], assignments: Iterable[str]) -> None:
    """Apply `--set KEY=VALUE` arguments, where KEY is dotted and VALUE is YAML."""
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"'{assignment}' has no value. Write KEY=VALUE, such as train.epochs=10.")
        *parents, last = key.split(".")
        section = document
        for parent in parents:
            section = section.setdefault(parent, CommentedMap())
            if not isinstance(section, dict):
                raise InputError(f"'{assignment}': '{parent}' is a value, not a section of settings.")
        try:
            section[last] = yaml().load(text)
        except YAMLError as error:
            raise InputError(f"'{assignment}': the value is not YAML: {error}") from None


def validate[Settings: BaseModel](schema: type[Settings], document: dict[str, Any], source: str) -> Settings:
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise InputError("\n".join(dict.fromkeys(_explain(error, schema, document, source)))) from None


def _explain(error: ValidationError, schema: type[BaseModel], document: dict[str, Any], source: str) -> Iterator[str]:
    found = {(fault["loc"], fault["msg"]) for fault in error.errors()}
    for fault in error.errors():
        place = [part for part in fault["loc"] if part != "[key]"]
        if len(place) > 3 and place[0] in RUN_SECTIONS and place[2] == "train":
            own = document[str(place[0])][place[1]].get("train", {})
            if place[3] not in own:
                continue  # Inherited, and reported once where it was written.
        message = fault["msg"].removeprefix("Value error, ")
        if place[2:] == ["train"] and place[0] in RUN_SECTIONS and (("train",), fault["msg"]) in found:
            continue
        if fault["type"] == "extra_forbidden":
            message = f"unknown key. {nearest(str(place[-1]), _keys(schema, place[:-1]))}"
        elif fault["type"] == "missing":
            message = "this key is missing. Add it; a section with nothing in it is written `{}`."
        elif fault["type"] == "string_pattern_mismatch":
            message = f"'{fault['input']}' is not a valid name. Use a-z, 0-9, '_' and, after the start, '-'."
        elif fault["type"] != "value_error":
            message = f"{message}, not {fault['input']!r}."
        if place:
            yield f"{source}{_line(document, place)}: {'.'.join(map(str, place))}: {message}"
        else:
            yield from (f"{source}: {line}" for line in message.splitlines())


def _keys(schema: Any, place: Sequence[int | str]) -> list[str]:
    """The keys allowed at a place in the schema."""
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        if not place:
            return list(schema.model_fields)
        field = schema.model_fields.get(str(place[0]))
        return _keys(field.annotation, place[1:]) if field else []
    is_container = getattr(schema, "__origin__", None) in (dict, list)
    return [key for member in get_args(schema) for key in _keys(member, place[1:] if is_container else place)]


def _line(document: Any, place: Sequence[int | str]) -> str:
    line = ""
    for part in place:
        if not isinstance(document, CommentedMap) or part not in (document.lc.data or {}):
            break
        line, document = f":{document.lc.key(part)[0] + 1}", document[part]
    return line
