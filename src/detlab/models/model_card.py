"""A stored model's description, and the other JSON files in its folder. Reading them needs no torch."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from detlab.errors import InputError, refuse_newer
from detlab.files import read_json, value_digest, write_json
from detlab.study.model import ModelSettings

FORMAT = 1
CARD = "model.json"
WEIGHTS = "model.safetensors"
HISTORY = "history.json"
"""One flat row for each epoch: `epoch`, `lr`, `seconds`, `loss/TERM`, and `val/AP`, `val/AP50` if scored."""
GRADIENTS = "gradients.json"
"""The norm of the gradient in each layer, input first, at the last step."""
FIRST_BATCH = "first-batch.jpg"
TRAINED_ON = "trained-on.txt"
"""See `detlab.data.training_set`."""


class TrainingInputs(BaseModel):
    """Everything that can change a training's weights, and nothing else. It holds no name."""

    seed: int
    settings: dict[str, Any]
    """By dotted key. A setting that has the value it had when it was added to detlab is left out."""
    files: dict[str, str] = {}
    """For each setting that names a user's file, the hash of what that file says."""
    code: dict[str, str] = {}
    """The hash of each source file's statements, where detlab's source is the user's own."""
    data: str | None = None
    """The fingerprint of the training images, their labels and the classes."""
    unlabelled: str | None = None
    """The same of the images that its teacher labelled."""
    teacher: str | None = None
    start: str | None = None
    """The hash of the model that it starts from, where that is another run's."""

    @property
    def key(self) -> str:
        """The hash of all but the data, then the data's."""
        rest = value_digest(self.model_dump(exclude={"data", "unlabelled"}, exclude_defaults=True))
        data = value_digest([self.data, self.unlabelled]) if self.unlabelled else self.data
        return f"{rest[:20]}-{(data or 'none')[:20]}"


class Origin(BaseModel):
    """The data, settings and code that made a model."""

    run: str
    seed: int
    key: str
    """Identifies the training anywhere, whatever its run is called."""
    data: str
    """The hash of the dataset record when the training began."""
    code: str
    """The hash of the detlab code that trained it."""
    settings: dict[str, Any]
    """The run as the study gave it, with every default filled in."""
    teacher: str | None = None
    commit: str | None = None
    versions: dict[str, str] = {}
    hardware: str = ""
    precision: str = "fp32"
    transferred: str | None = None
    """What was taken from starting weights, as a sentence."""
    backbone_revision: str | None = None
    """The pretrained backbone's weights, as `timm/NAME@COMMIT`."""
    inputs: TrainingInputs | None = None
    contents: str | None = None
    """The hash of the folder's other files."""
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
