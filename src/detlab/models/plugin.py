"""Finds a part by its name: a built-in one in its table, or a user's own in their plugin file. Needs no torch.

A table maps each name to `module:attribute`. The module is imported only when a run uses that part.
"""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar

from detlab.errors import InputError, nearest
from detlab.files import file_digest

Maker = TypeVar("Maker", bound=Callable[..., Any])
Kind = Literal["block", "model", "loss", "distiller", "augmentation"]


@dataclass(frozen=True)
class Registration:
    """A named function or class."""

    kind: Kind
    name: str
    make: Callable[..., Any]
    sets_width: bool = False

    def select(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options that `make` has an argument for."""
        parameters = inspect.signature(self.make).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return {name: value for name, value in options.items() if takes_any or name in parameters}


@dataclass(frozen=True)
class Plugin:
    """What one file registers."""

    registrations: tuple[Registration, ...] = ()

    def named(self, kind: Kind) -> dict[str, Registration]:
        return {each.name: each for each in self.registrations if each.kind == kind}

    def refuse_built_in_names(self, kind: Kind, table: Mapping[str, str]) -> None:
        if taken := sorted(self.named(kind).keys() & table.keys()):
            raise InputError(f"plugin: it registers '{taken[0]}', which is a built-in {kind}. Rename yours.")

    def find(self, kind: Kind, name: str, table: Mapping[str, str]) -> Registration:
        """The part of this name, from the table of built-in ones or from the plugin."""
        self.refuse_built_in_names(kind, table)
        if name in (own := self.named(kind)):
            return own[name]
        if name not in table:
            raise InputError(f"{kind}: there is no {kind} '{name}'. {nearest(name, [*table, *own])}")
        return Registration(kind, name, import_part(table[name]))


_registered: list[Registration] = []
_loaded: dict[str, Plugin] = {}


def import_part(address: str) -> Any:
    """The function or class at `module:attribute`."""
    module, _, attribute = address.partition(":")
    return getattr(import_module(module), attribute)


def _register(kind: Kind, name: str, sets_width: bool = False) -> Callable[[Maker], Maker]:
    if not isinstance(name, str):
        raise TypeError(f'register_{kind} needs a name, as in @detlab.register_{kind}("mine")')

    def register(make: Maker) -> Maker:
        _registered.append(Registration(kind, name, make, sets_width))
        return make

    return register


def register_block(block: Any = None, *, sets_width: bool = False) -> Any:
    """Let a model YAML use a module by its class name, as in `[-1, 1, Scale, []]`.

    It is made as `Block(in_channels, *arguments, **options)` and keeps its input's width.

    Args:
        sets_width: Make it as `Block(in_channels, out_channels, ...)`, where `out_channels` is the YAML's first
            argument, scaled like any other width.

    Example:
        @detlab.register_block
        class Scale(nn.Conv2d):
            def __init__(self, channels):
                super().__init__(channels, channels, 1, groups=channels)
    """

    def register(block: Maker) -> Maker:
        return _register("block", block.__name__, sets_width)(block)

    return register if block is None else register(block)


def register_model(name: str) -> Callable[[Maker], Maker]:
    """Register `make(class_count, **options)`, which returns a `Detector` or the contents of a model YAML.

    Args:
        name: What a run writes as `model`.

    Example:
        @detlab.register_model("tiny")
        def tiny(class_count, width=16):
            layers = [[-1, 1, "Conv", [width * 2**stage, 3, 2]] for stage in range(4)]
            return {"backbone": layers, "head": [[[2, 3], 1, "Detect", ["nc"]]]}
    """
    return _register("model", name)


def register_loss(name: str) -> Callable[[Maker], Maker]:
    """Register a box loss, `loss(predicted, truth, **options)`.

    Both tensors are (n, 4): x1, y1, x2, y2 in input pixels, in FP32. It returns (n,), one loss for each pair.

    Args:
        name: What a run writes as `loss`.

    Example:
        @detlab.register_loss("l1")
        def l1(predicted, truth, scale=32):
            return (predicted - truth).abs().mean(1) / scale
    """
    return _register("loss", name)


def register_distiller(name: str) -> Callable[[Maker], Maker]:
    """Register a distillation method, which returns one number from the student's and the teacher's `Outputs`.

    It is a function, `method(student, teacher, **options)`. If it has weights to learn, it is a module that is made
    as `Method(pairs, **options)` and called as `method(student, teacher)`. See `detlab.train.distill.outputs`.

    Args:
        name: What a student writes as `distill.method`.

    Example:
        @detlab.register_distiller("scores")
        def scores(student, teacher):
            levels = zip(student.class_logits(), teacher.class_logits())
            return sum(F.binary_cross_entropy_with_logits(own, target.sigmoid()) for own, target in levels)
    """
    return _register("distiller", name)


def register_augmentation(name: str) -> Callable[[Maker], Maker]:
    """Register `step(sample, random, **options)`, which changes a training sample and returns it.

    `sample` is a `detlab.train.augment.sample.Sample`. `random` is a NumPy generator, and the only source of
    randomness that the step may use.

    Args:
        name: Its key under `train.augmentations`.

    Example:
        @detlab.register_augmentation("invert")
        def invert(sample, random, chance=0.1):
            return sample._replace(image=255 - sample.image) if random.random() < chance else sample
    """
    return _register("augmentation", name)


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


def load_plugin(file: str | None, root: Path | None = None) -> Plugin:
    """Run a plugin file, once for each content that it has. Without a file, there are only the built-in parts."""
    if not file:
        return Plugin()
    if not (path := (root or Path()) / file).is_file():
        raise InputError(f"plugin: there is no file {path}. Give its path from the lab's folder.")
    name = f"detlab_plugin_{file_digest(path)[:16]}"
    if name not in _loaded:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        _loaded[name] = _run(path, module)
    return _loaded[name]


def _run(path: Path, module: ModuleType) -> Plugin:
    earlier = len(_registered)
    # An import would leave a __pycache__ in the stored model's folder, and change its hash.
    with blaming(f"plugin: {path.name} cannot be run"):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    # The file may import a part from a module that had run before.
    imported = [each for each in _registered[:earlier] if any(each.make is value for value in vars(module).values())]
    if not (found := imported + _registered[earlier:]):
        raise InputError(
            f"plugin: {path.name} registers nothing. Put @detlab.register_block, or another of detlab's `register_` "
            "decorators, above a class or function."
        )
    return Plugin(tuple(found))
