"""Hashes of Python statements. Comments, docstrings and formatting have no part in them."""

import ast
import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import detlab
from detlab.errors import InputError
from detlab.files import file_digest, read_json, value_digest, write_json
from detlab.study import machine

PACKAGE = Path(detlab.__file__).resolve().parent
_OWN_TEXT = Path(__file__).read_bytes()
_DATA_FILES = (".yaml", ".html", ".css")


class Source(NamedTuple):
    digest: str
    imports: list[str]
    """Dotted names in detlab, some of which are modules."""
    files: list[str]
    """Templates and model descriptions that it names."""
    imports_by_name: bool


def _outline(node: object) -> object:
    """The same in every version of Python, whose own dumps change as its syntax grows."""
    if isinstance(node, ast.AST):
        fields = {name: _outline(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return [_outline(each) for each in node] if isinstance(node, list) else repr(node)


def _parse(path: Path, content: bytes) -> Source:
    try:
        tree = ast.parse(content, path)
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno}: SyntaxError: {error.msg}") from None
    imports, files = [], []
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                line for line in body if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(_DATA_FILES):
            files.append(node.value)
    own = [name for name in imports if name.startswith("detlab.")]
    return Source(value_digest(_outline(tree)), own, files, "importlib.import_module" in imports)


@cache
def _source_of(path: Path, content: bytes) -> Source:
    """Parsing the whole package takes a second, which every stage would pay."""
    kept = machine.cache_folder() / "statements" / hashlib.sha256(_OWN_TEXT + content).hexdigest()
    with suppress(OSError, ValueError, TypeError):
        return Source(*read_json(kept))
    source = _parse(path, content)
    with suppress(OSError):
        write_json(kept, source)
    return source


def read_source(path: Path) -> Source:
    return _source_of(path, path.read_bytes())


def _path_of(module: str) -> Path | None:
    path = PACKAGE.joinpath(*module.split(".")[1:])
    return next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)


@cache
def statements(modules: tuple[str, ...], wanted: Callable[[str], bool] = bool) -> dict[str, str]:
    """The hash of each file that these modules import, however indirectly, by its path in the package.

    A package that imports its modules by name counts as importing them all. Only the paths that are `wanted` are read.
    """
    found: dict[str, str] = {}
    waiting: list[Path | None] = list(map(_path_of, modules))
    while waiting:
        path = waiting.pop()
        if path is None or (name := path.relative_to(PACKAGE).as_posix()) in found or not wanted(name):
            continue
        if path.suffix != ".py":
            found[name] = file_digest(path)
            continue
        source = read_source(path)
        found[name] = source.digest
        waiting += map(_path_of, source.imports)
        waiting += (path.parent / file for file in source.files if (path.parent / file).is_file())
        if source.imports_by_name and path.name == "__init__.py":
            waiting += path.parent.glob("[a-z]*.py")
    return dict(sorted(found.items()))


def code_digest(module: str) -> str:
    """The hash of what a module can run. It is the same in a checkout and in an installed wheel."""
    return value_digest(statements((module,)))
