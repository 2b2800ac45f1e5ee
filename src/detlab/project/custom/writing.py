"""Writes the chosen study as a plain params.yaml, with the reason beside each choice."""

import io
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap

from detlab.data.classes import list_classes
from detlab.errors import InputError, require_positive
from detlab.project.custom.choices import Choices, Chooser
from detlab.project.custom.starts import OURS, Runs, choose_runs
from detlab.project.custom.survey import Survey
from detlab.stages import curate
from detlab.study import devices
from detlab.study.lab import Lab
from detlab.study.presets import compose, with_changes
from detlab.study.reading import assign, validate, yaml
from detlab.study.schema import Study

_RARE = 20
"""Objects, below which a class is hardly learnt."""


def custom_study(
    data: str,
    start: str,
    hours: float | None,
    latency_ms: float | None,
    assignments: Sequence[str],
    tables: Sequence[str],
) -> str:
    """The text of params.yaml. `assignments` win over every choice."""
    require_positive({"--hours": hours, "--latency": latency_ms})
    pinned: dict[str, Any] = {}
    assign(pinned, assignments)
    shared = [each for each in assignments if each.startswith(("data.", "data=", "train.", "train="))]
    preset = yaml().load(compose("custom", data, shared))
    study = validate(Study, preset, "custom")
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch))
        print("Reading the data", file=sys.stderr)
        if (dataset := curate.preview(lab, study)) is None:
            raise InputError(f"--data: {data} holds no dataset. `detlab inspect` says what it finds there.")
        runs, targets = choose_runs(start), _targets()
        print("Timing this machine", file=sys.stderr)
        chooser = Chooser(study, dataset, lab.images(study.data), runs, len(targets), pinned)
        choices = chooser.choose(hours, latency_ms)
    text = _text(preset["data"], chooser.survey, runs, targets, choices, latency_ms)
    took = f"{choices.hours:.1f} hours" if choices.hours >= 1.5 else f"{choices.hours * 60:.0f} minutes"
    short = " The hours given are too few even for one epoch." if hours and choices.hours > hours else ""
    print(f"`dvc repro` will take about {took} here.{short} params.yaml gives the reason for each choice.")
    return with_changes(yaml().load(text), "custom", assignments, tables)


def _targets() -> dict[str, tuple[dict[str, Any], str]]:
    targets = {"cpu": ({"runtime": "onnxruntime"}, "runs anywhere")}
    if devices.gpus() and find_spec("tensorrt"):
        targets["gpu"] = {"runtime": "tensorrt", "precision": "fp16"}, "for this machine's card"
    return targets


def _line(key: str, value: Any, reason: str = "", indent: int = 2) -> str:
    writer, text = yaml(), io.StringIO()
    writer.default_flow_style = True
    writer.dump({key: value}, text)
    return f"{' ' * indent}{text.getvalue().strip()[1:-1]}{f'  # {reason}' if reason else ''}"


def _comment(text: str, indent: int = 0) -> list[str]:
    start = f"{' ' * indent}# "
    return textwrap.wrap(text, 120, initial_indent=start, subsequent_indent=start)


def _text(
    data: CommentedMap,
    survey: Survey,
    runs: Runs,
    targets: dict[str, tuple[dict[str, Any], str]],
    choices: Choices,
    latency_ms: float | None,
) -> str:
    names, size = list(runs.settings), choices.train["image_size"][0]
    rare = [name for name, count in survey.counts.items() if count < _RARE]
    lines = _comment(
        f"Written by `detlab init` for {survey.images:,} training images with {sum(survey.counts.values()):,} objects, "
        f"and for {choices.hours:.2g} hours on {devices.describe(devices.torch_device())}. Change whatever you like."
        + (f" Too few objects to learn well: {list_classes(rare)}." if rare else "")
    )
    lines += [
        "format: 1",
        "name: custom",
        "",
        "data:",
        *(_line(key, value) for key, value in data.items()),
        "",
        "train:",
    ]
    lines += [_line(key, *choice) for key, choice in choices.train.items()]
    lines += ["", _line("seeds", *choices.seeds, indent=0), ""]
    lines += ["teachers: {}  # the hours go into the model itself; a teacher would take most of them", "students: {}"]
    lines += ["", "runs:", *(line for sentence in runs.left_out for line in _comment(sentence, 2))]
    for name, settings in runs.settings.items():
        small = name == OURS and choices.levels
        reason = runs.reasons[name] + ("; stride 4 is for the small objects" if small else "")
        lines.append(_line(name, settings | ({"levels": choices.levels} if small else {}), reason))
    if len(names) > 1:
        lines += ["", "tables:", _line("models", {"baseline": names[-1], "rows": names[:-1]})]
    lines += ["", _line("exports", names, indent=0), "", "targets:"]
    width, height = survey.frame(size)
    shape = {"input": {"width": width, "height": height}} if width != height else {}
    for name, (target, reason) in targets.items():
        lines.append(_line(name, target | shape, reason + ("; the images' own shape saves padding" if shape else "")))
    if latency_ms:
        lines += ["", "registry:", _line("max_latency_ms", {"cpu": latency_ms}, "the p95 from image to boxes")]
    return "\n".join([*lines, ""])
