"""A stored model's description, and the other JSON files in its folder. Reading them needs no torch."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from detlab.errors import InputError, refuse_newer
from detlab.files import read_json, write_json
from detlab.study.model import ModelSettings

FORMAT = 1
CARD = "model.json"
WEIGHTS = "model.safetensors"
HISTORY = "history.json"
"""One flat row for each epoch: `epoch`, `lr`, `seconds`, `loss/TERM`, and `val/AP`, `val/AP50` if scored."""
GRADIENTS = "gradients.json"
"""The norm of the gradient in each layer, input first, at the last step."""
FIRST_BATCH = "first-batch.jpg"


class Origin(BaseModel):
    """The data, settings and code that made a model."""

    run: str
    seed: int
    key: str
    """The hash of all the training's inputs. It identifies the training anywhere."""
    data: str
    """The dataset's fingerprint."""
    code: str
    settings: dict[str, Any]
    """The run as the study gave it, with every default filled in."""
    teacher: str | None = None
    commit: str | None = None
    versions: dict[str, str] = {}
    hardware: str = ""
    precision: str = "fp32"
    transferred: str | None = None
    """What was taken from starting weights, as a sentence."""
    part_versions: dict[str, int] = {}
    """See `detlab.train.versions`."""
    curve_protocol: str | None = None
    """The protocol of the scores in the history; None for the dataset's default."""


class ModelCard(BaseModel):
    format: int = FORMAT
    architecture: ModelSettings
    classes: list[str]
    class_ids: list[int]
    image_size: int
    origin: Origin | None = None

    def write(self, folder: Path) -> None:
        write_json(folder / CARD, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> "ModelCard":
        try:
            stored = read_json(folder / CARD)
            refuse_newer(stored["format"], FORMAT, folder)
            return cls.model_validate(stored)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{folder} is not a stored model: {CARD}: {error}") from None
