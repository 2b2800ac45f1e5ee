"""Reads a model YAML in Ultralytics' format, and checks it before Ultralytics evaluates any of it."""

from pathlib import Path
from typing import Any

import torch
from ruamel.yaml import YAML, YAMLError
from ultralytics.nn import tasks

from detlab.errors import InputError, nearest
from detlab.models.plugin import Plugin, blaming

Spec = dict[str, Any]


def read_spec(path: Path) -> Spec:
    """The scale is the file's `scale`, or else the letter in a name such as yolo11s-mine.yaml, or else the first."""
    try:
        spec = YAML(typ="safe").load(path.read_bytes())
    except (OSError, YAMLError) as error:
        raise InputError(f"model: {path} cannot be read as YAML: {error}") from None
    if not isinstance(spec, dict):
        raise InputError(f"model: {path.name} is not an Ultralytics model YAML, which has `backbone` and `head` lists.")
    return spec | {"scale": spec.get("scale") or tasks.guess_model_scale(path)}


def check_spec(spec: Spec, plugin: Plugin, source: str) -> None:
    for section in ("backbone", "head"):
        if not isinstance(spec.get(section), list) or not spec[section]:
            raise InputError(f"{source} has no `{section}`. An Ultralytics model YAML lists its layers there.")
    if (scales := spec.get("scales")) and spec.get("scale") and spec["scale"] not in scales:
        raise InputError(f"{source} has no scale '{spec['scale']}'. {nearest(str(spec['scale']), scales)}")
    if spec.get("activation"):
        with blaming(f"{source}: activation must be a torch.nn class, such as nn.ReLU()"):
            tasks._SafeLoad.activation(spec["activation"])
    layers = spec["backbone"] + spec["head"]
    for index, layer in enumerate(layers):
        place = f"{source}: layer {index}"
        match layer:
            case [int() | list() as inputs, int(), str(name), list(arguments)]:
                pass
            case _:
                raise InputError(f"{place} must be [from, repeats, module, [arguments]], not {layer}.")
        for each in inputs if isinstance(inputs, list) else [inputs]:
            if not isinstance(each, int) or not -max(index, 1) <= each < index:
                raise InputError(f"{place} reads layer {each}, which does not come before it. Renumber its inputs.")
        if name not in plugin.named("block") and not _is_layer(name):
            known = [*plugin.named("block"), *filter(_is_layer, vars(tasks))]
            raise InputError(f"{place}: there is no block '{name}'. Register yours in `plugin`. {nearest(name, known)}")
        if name == "TorchVision" and arguments[2:3] not in ([None], ["None"]):
            raise InputError(f"{place} would download weights whenever the model loads. Make its third argument None.")
    if layers[-1][2] not in ("Detect", "v10Detect"):
        raise InputError(f"{source} ends in {layers[-1][2]}. detlab trains box detectors: end it in Detect.")


def _is_layer(name: str) -> bool:
    """Looks a name up where `parse_model` does, which would call whatever it found."""
    if name.startswith("torchvision.ops."):
        import torchvision

        found = getattr(torchvision.ops, name.removeprefix("torchvision.ops."), None)
    else:
        found = getattr(torch.nn, name[3:], None) if name.startswith("nn.") else getattr(tasks, name, None)
    return isinstance(found, type) and issubclass(found, torch.nn.Module) and not issubclass(found, tasks.BaseModel)
