"""Stock Ultralytics as the peer: a dataset in its format, and its trainer on detlab's recipe."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detlab.data.formats import read_dataset
from detlab.data.record import Dataset
from detlab.files import file_digest, write_json
from detlab.study import devices, machine
from detlab.study.train import TrainSettings


def read_hashed(folder: Path) -> Dataset:
    """The record that curation would make of a folder, had it nothing to drop."""
    dataset = read_dataset(folder).dataset
    splits = {
        name: replace(split, digests=[file_digest(folder / file) for file in split.files])
        for name, split in dataset.splits.items()
    }
    return replace(dataset, splits=splits)


def yolo_copy(source: Path, folder: Path) -> Path:
    """Copies the images too, since Ultralytics writes beside them. Gives the path of the `data.yaml`."""
    dataset = read_dataset(source).dataset
    for name, split in dataset.splits.items():
        for part in ("images", "labels"):
            (folder / part / name).mkdir(parents=True)
        for index, file in enumerate(map(Path, split.files)):
            shutil.copyfile(source / file, folder / "images" / name / file.name)
            rows = split.rows(index)
            real = ~split.ignored[rows] & (split.boxes[rows, 2:] > 0).all(1)
            boxes = split.boxes[rows][real] / np.tile(split.sizes[index], 2)
            table = np.column_stack([split.labels[rows][real], boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]])
            np.savetxt(folder / "labels" / name / f"{file.stem}.txt", table, "%d %.6f %.6f %.6f %.6f")
    write_json(folder / "data.yaml", {"train": "images/train", "val": "images/val", "names": dataset.classes})
    return folder / "data.yaml"


def lend_font(settings: Path) -> None:
    """Ultralytics downloads a font into its settings folder, even with plots off, unless one is there."""
    from matplotlib import font_manager

    if not (font := settings / "Arial.ttf").exists():
        shutil.copyfile(font_manager.findfont("DejaVu Sans"), font)


def stock_recipe(recipe: TrainSettings) -> dict[str, Any]:
    """A recipe under Ultralytics' names."""
    return {
        "epochs": recipe.epochs,
        "imgsz": recipe.image_size,
        "batch": recipe.batch,
        "nbs": recipe.nominal_batch,
        "optimizer": recipe.optimizer,
        "lr0": recipe.lr,
        "momentum": recipe.momentum,
        "warmup_epochs": recipe.warmup_epochs,
        "warmup_bias_lr": recipe.warmup_bias_lr if recipe.optimizer == "sgd" else 0.0,
        "close_mosaic": recipe.close_mosaic,
        "scale": recipe.scale,
    }


def stock_trainer(model: str, data: Path, recipe: TrainSettings, scratch: Path, **overrides: Any) -> Any:
    import torch
    from ultralytics.models.yolo.detect import DetectionTrainer
    from ultralytics.utils import SETTINGS, USER_CONFIG_DIR

    from detlab.train.cuda import gives_nan_in_fp16

    lend_font(USER_CONFIG_DIR)
    for tracker in ("mlflow", "dvc", "raytune", "sync"):
        dict.__setitem__(SETTINGS, tracker, False)  # For this process alone.
    device = devices.torch_device()
    arguments = {
        "model": f"{model}.yaml",
        "data": str(data),
        "project": str(scratch),
        "device": "cpu" if device == "cpu" else devices.number(device),
        "plots": False,
        "val": False,
        "amp": False,
    }
    trainer = DetectionTrainer(overrides=arguments | stock_recipe(recipe) | overrides)

    def use_fp16(_: Any) -> None:
        """As `amp=True` does, but without its trial, which downloads a model."""
        if trainer.device.type == "cuda" and not gives_nan_in_fp16(torch.cuda.get_device_name(trainer.device)):
            trainer.amp, trainer.scaler = True, torch.amp.GradScaler("cuda")

    trainer.add_callback("on_pretrain_routine_end", use_fp16)
    # On a CPU it would leave one core idle.
    trainer.add_callback("on_train_start", lambda _: torch.set_num_threads(machine.threads()))
    return trainer
