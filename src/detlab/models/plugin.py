"""A user's own blocks and models, from one Python file."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from detlab.errors import InputError
from detlab.files import file_digest

Maker = TypeVar("Maker", bound=Callable[..., Any])
_MARK = "_detlab_registration"


@dataclass(frozen=True)
class Registration:
    kind: str
    name: str
    make: Callable[..., Any]
    sets_width: bool = False

    def takes(self, option: str) -> bool:
        parameters = inspect.signature(self.make).parameters
        return option in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


@dataclass(frozen=True)
class Plugin:
    blocks: dict[str, Registration] = field(default_factory=dict)
    models: dict[str, Registration] = field(default_factory=dict)


def register_block(block: Any = None, *, sets_width: bool = False) -> Any:
    """Let a model YAML use a module by its class name.

    It is made as `Block(in_channels, *arguments, **options)` and keeps its input's width. With `sets_width`, it is
    made as `Block(in_channels, out_channels, ...)`, where the YAML's first argument is scaled like any other width.
    """

    def mark(block: Maker) -> Maker:
        setattr(block, _MARK, Registration("block", block.__name__, block, sets_width))
        return block

    return mark if block is None else mark(block)


def register_model(name: str) -> Callable[[Maker], Maker]:
    """Let a study name `make(class_count, **options)`, which gives a Detector or a model YAML's contents."""
    if not isinstance(name, str):
        raise TypeError('register_model needs a name, as in @detlab.register_model("my-net")')

    def mark(make: Maker) -> Maker:
        setattr(make, _MARK, Registration("model", name, make))
        return make

    return mark


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Report a failure in a user's code or architecture as bad input, with the plugin's line where it has one."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        lines = [
            f" ({Path(frame.f_code.co_filename).name}:{line})"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").startswith("detlab_plugin_")
        ]
        raise InputError(f"{place}{lines[-1] if lines else ''}: {type(error).__name__}: {error}") from error


def load_plugin(path: Path) -> Plugin:
    if not path.is_file():
        raise InputError(f"plugin: there is no file {path}. Give its path from the lab's folder.")
    name = f"detlab_plugin_{file_digest(path)[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            # An import would leave a __pycache__ in the stored model's folder, and change its hash.
            with blaming(f"plugin: {path.name} cannot be run"):
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except InputError:
            del sys.modules[name]
            raise
    marks = [
        vars(value).get(_MARK)
        for value in vars(sys.modules[name]).values()
        if inspect.isclass(value) or inspect.isfunction(value)
    ]
    found = [mark for mark in marks if mark]
    if not found:
        raise InputError(
            f"plugin: {path.name} registers nothing. Put @detlab.register_block or "
            '@detlab.register_model("name") above a class or function.'
        )
    return Plugin(*({mark.name: mark for mark in found if mark.kind == kind} for kind in ("block", "model")))
