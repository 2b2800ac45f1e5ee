"""Ultralytics' `.pt` checkpoints, read without running their pickle and rebuilt from their own YAML."""

import pickle
from pathlib import Path
from typing import Any

import torch
from ultralytics.nn import tasks

from detlab.errors import InputError
from detlab.models.model_card import ModelCard
from detlab.models.plugin import Plugin
from detlab.models.specs import check_spec
from detlab.models.yolo import Network, Yolo
from detlab.study.model import ModelSettings


def read_checkpoint(path: Path) -> tuple[Yolo, ModelCard]:
    """The checkpoint's EMA weights where it has them, in FP32 and evaluation mode."""
    checkpoint = _unpickle(path)
    saved = (checkpoint.get("ema") or checkpoint.get("model")) if isinstance(checkpoint, dict) else None
    saved = getattr(saved, "student_model", saved)
    if not isinstance(saved, tasks.BaseModel):
        raise InputError(f"{path} holds no Ultralytics model. Use the best.pt or last.pt that Ultralytics wrote.")
    spec = {key: value for key, value in saved.yaml.items() if key != "yaml_file"}
    check_spec(spec, Plugin(), str(path))
    head = saved.model[-1]
    if head.cv3 is not None:
        spec["class_width"] = head.cv3[0][-1].in_channels
    with torch.random.fork_rng(devices=[]):
        detector = Yolo(Network(spec, head.nc, Plugin(), {}, str(path)))
    try:
        detector.network.load_state_dict(saved.state_dict())
    except RuntimeError:
        raise InputError(
            f"{path}: its weights are not those of its own YAML, so it was fused, pruned or edited after training. "
            "Use the checkpoint as training wrote it."
        ) from None
    names = getattr(saved, "names", detector.network.names)
    size = (checkpoint.get("train_args") or {}).get("imgsz", 640)
    card = ModelCard(
        architecture=ModelSettings(model=path.name),
        classes=[str(names[index]) for index in range(head.nc)],
        class_ids=list(range(head.nc)),
        image_size=size if isinstance(size, int) else max(size),
    )
    detector.class_names = card.classes
    return detector.eval(), card


def _unpickle(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"There is no checkpoint {path}. Give its path from the lab's folder.")
    try:
        # The allow-list of `torch_safe_load(safe_only=True)`, without its habit of downloading what it cannot find.
        with tasks._SafeLoad.loading(path):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} holds more than stock Ultralytics layers and tensors, or is damaged, and detlab runs no pickled "
            "code. Use a checkpoint from the `ultralytics` package, with no custom blocks."
        ) from None
    except (RuntimeError, EOFError, OSError, ValueError, IndexError, KeyError, ImportError) as error:
        raise InputError(f"{path} is not a readable checkpoint ({error}). Copy or download it again.") from None
