"""The stored model: a folder that loads without pickle, without a teacher and without its lab."""

import json
import shutil
from pathlib import Path
from typing import cast

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialize
from torch import Tensor

from detlab.errors import InputError
from detlab.files import write_json
from detlab.models.build import build
from detlab.models.checkpoint import read_checkpoint
from detlab.models.detector import Detector, Part
from detlab.models.model_card import WEIGHTS, ModelCard
from detlab.models.yolo import Yolo
from detlab.study.model import ModelSettings

PLUGIN = "plugin.py"
TRAINING_PLUGIN = "training_plugin.py"
"""A plugin that only helped to train the model. It is kept as a record, and is never run."""
SPEC = "architecture.yaml"


def save(folder: Path, detector: Detector, card: ModelCard, root: Path | None = None) -> None:
    """Write the training form into `folder`, which the caller makes appear atomically."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = card.architecture
    if settings.plugin:
        shutil.copyfile(
            (root or Path()) / settings.plugin, folder / (PLUGIN if detector.uses_plugin else TRAINING_PLUGIN)
        )
    if settings.is_yaml or settings.is_checkpoint:
        # JSON is YAML too, and this has the scale that the original's name may have carried.
        write_json(folder / SPEC, cast(Yolo, detector).network.yaml)
    state = detector.state_dict()
    tensors = {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in state.items()}
    (folder / WEIGHTS).write_bytes(serialize(tensors, {"parts": json.dumps(detector.parts())}))
    card.write(folder)


def load(folder: Path, trust: bool = False) -> tuple[Detector, ModelCard]:
    """The training form, on the CPU and in evaluation mode."""
    card = ModelCard.read(folder)
    settings = card.architecture
    if (folder / TRAINING_PLUGIN).is_file():
        settings = settings.model_copy(update={"plugin": None})
    if settings.plugin:
        if not trust:
            raise InputError(
                f"{folder} is built by its own Python code, {PLUGIN}. Read that file, and if you trust it, "
                "load the model with trust=True (--trust on the command line)."
            )
        settings = settings.model_copy(update={"plugin": PLUGIN})
    if settings.is_yaml or settings.is_checkpoint:
        settings = settings.model_copy(update={"model": SPEC})
    tensors, _ = read_weights(folder)
    with torch.random.fork_rng(devices=[]):
        detector = build(settings, len(card.classes), folder)
    try:
        detector.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(
            f"{folder}: {WEIGHTS} does not fit the model described beside it: {str(error)[:300]}"
        ) from None
    detector.class_names = card.classes
    return detector.eval(), card


def load_finished(settings: ModelSettings, root: Path) -> tuple[Detector, ModelCard]:
    """The model that a run names and does not train. Like a plugin, code that the study names is trusted."""
    path = root / settings.model
    return load(path, trust=True) if settings.is_stored else read_checkpoint(path)


def read_weights(folder: Path) -> tuple[dict[str, Tensor], list[Part]]:
    """Runs none of the model's code."""
    try:
        with safe_open(folder / WEIGHTS, "pt") as weights:
            parts = [Part(*part) for part in json.loads((weights.metadata() or {})["parts"])]
            return {key: weights.get_tensor(key) for key in weights.keys()}, parts  # noqa: SIM118  It is no dict.
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"{folder / WEIGHTS} cannot be read ({error}). Copy it again, or run `dvc pull`.") from None
