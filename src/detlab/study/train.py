"""The training recipe. Defaults are Ultralytics' own for SGD."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from detlab.study.base import Section

MOST_LAYERS = 1000


def _is_index(value: Any) -> bool:
    """The YAML reader gives 0 as a subclass of int."""
    return isinstance(value, int) and not isinstance(value, bool) and 0 <= value <= MOST_LAYERS


class TrainSettings(Section):
    epochs: int = Field(100, ge=1, description="Passes over the training images")
    image_size: int = Field(640, ge=64, le=4096, multiple_of=32, description="The longer side of an image, in pixels")
    crop: int | None = Field(
        None, ge=64, multiple_of=32, description="Train on square crops of at most this size; objects keep their size"
    )
    batch: int = Field(16, ge=1, description="Images in a batch, over all GPUs")
    micro_batch: int | None = Field(
        None, ge=1, description="Images that pass through the model at once, to fit a batch on a small card"
    )
    nominal_batch: int = Field(64, ge=1, description="Gradients accumulate over this many images before a step")
    optimizer: Literal["sgd", "adamw", "muon"] = Field(
        "sgd", description="SGD with Nesterov momentum, AdamW, or Muon on the hidden convolutions and AdamW on the rest"
    )
    lr: float = Field(0.01, gt=0, description="The learning rate after warm-up")
    backbone_lr: float = Field(1.0, gt=0, description="The backbone's learning rate, as a share of `lr`")
    freeze: list[Literal["backbone", "neck"] | Annotated[int, Field(ge=0, strict=True)]] = Field(
        [],
        description="Layers whose weights and BatchNorm statistics stay as they start: `backbone`, `neck`, "
        "a number N for the first N layers, or a list of those names and of layer indices",
    )
    final_lr: float = Field(0.01, ge=0, le=1, description="The last learning rate, as a share of `lr`")
    schedule: Literal["linear", "cosine", "trapezoid"] = Field(
        "linear",
        description="How the learning rate falls: after each epoch along a line or a cosine, or (`trapezoid`) after "
        "each step of the second half, along a line",
    )
    momentum: float = Field(0.937, gt=0, lt=1, description="SGD's and Muon's momentum, and AdamW's first beta")
    weight_decay: float = Field(0.0005, ge=0, description="On weights only, at the nominal batch")
    warmup_epochs: float = Field(3.0, ge=0, description="Epochs over which the rate and momentum rise")
    warmup_momentum: float = Field(0.8, ge=0, lt=1, description="SGD's and Muon's momentum at the first step")
    warmup_bias_lr: float = Field(0.1, ge=0, description="SGD's rate for biases at the first step")
    box: float = Field(7.5, ge=0, description="The weight of the box loss")
    cls: float = Field(0.5, ge=0, description="The weight of the class loss")
    dfl: float = Field(1.5, ge=0, description="The weight of the distribution focal loss")
    mosaic: float = Field(1.0, ge=0, le=1, description="The chance that a sample is four images")
    close_mosaic: int = Field(10, ge=0, description="The last epochs, which have no mosaic, mixup or copy-paste")
    mixup: float = Field(0.0, ge=0, le=1, description="The chance that a sample is blended with another")
    scale: float = Field(0.5, ge=0, lt=1, description="Zoom by up to this share, in or out")
    translate: float = Field(0.1, ge=0, le=1, description="Shift by up to this share of the image")
    flip: float = Field(0.5, ge=0, le=1, description="The chance of a left-right flip")
    flip_vertical: float = Field(0.0, ge=0, le=1, description="The chance of an upside-down flip")
    hue: float = Field(0.015, ge=0, le=1, description="Turn the hue by up to this share of the circle")
    saturation: float = Field(0.7, ge=0, le=1, description="Scale the saturation by up to this share")
    brightness: float = Field(0.4, ge=0, le=1, description="Scale the brightness by up to this share")
    augmentations: dict[str, dict[str, JsonValue]] = Field(
        {},
        description="Further steps, each with its options, or with `true` or `false`: `rotate`, `rotate90`, "
        "`copy_paste`, or one that the run's plugin registers",
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="`auto` takes the fastest that the device has; the choice is printed and stored"
    )
    compile: bool | None = Field(None, description="Use `torch.compile`; by default for long runs on a GPU")
    deterministic: bool = Field(False, description="Make GPU training repeatable, as CPU training always is")
    validate_every: int = Field(10, ge=0, description="Epochs between scores on the training curve; 0 for none")

    @field_validator("freeze", mode="before")
    @classmethod
    def _list_frozen_layers(cls, layers: Any) -> Any:
        if _is_index(layers):
            return list(range(layers))
        listed = [] if layers is None else layers if isinstance(layers, list) else [layers]
        if not all(each in ("backbone", "neck") or _is_index(each) for each in listed):
            raise ValueError("write `backbone`, `neck`, a number of layers, or a list of names and layer indices.")
        return [each if isinstance(each, str) else int(each) for each in listed]

    @field_validator("augmentations", mode="before")
    @classmethod
    def _keep_steps_that_are_on(cls, steps: Any) -> Any:
        if not isinstance(steps, dict):
            return steps
        return {name: {} if value is True else value for name, value in steps.items() if value is not False}

    @model_validator(mode="after")
    def _check_micro_batch(self) -> Self:
        if self.micro_batch and self.batch % self.micro_batch:
            raise ValueError(f"micro_batch {self.micro_batch} must divide batch {self.batch}.")
        return self

    @property
    def window(self) -> int:
        """The side of a training sample."""
        return min(self.crop or self.image_size, self.image_size)
