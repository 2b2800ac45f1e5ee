"""Chooses the input size, the recipe, the seeds and the epochs that a dataset, a machine and a budget allow."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from detlab.data.record import Dataset
from detlab.project.custom.starts import OURS, Runs
from detlab.project.custom.survey import Survey, whole_strides
from detlab.project.estimate import Speed, measure_speed
from detlab.project.latency import SMALLEST, Stopwatch
from detlab.study import devices
from detlab.study.reading import validate
from detlab.study.schema import Run, Study
from detlab.study.targets import Target, Timing

DEFAULT_HOURS = 2.0
USED_SHARE = 0.9
"""Of the budget, since a machine's speed varies."""
MOST_EPOCHS_UNASKED = 300
CROP, CLEAR_OBJECT, SMALL_OBJECT = 256, 24, 16
"""In input pixels: a training crop, the size at which the median object is wanted, and one that needs stride 4."""
ENOUGH_EPOCHS, FEW_EPOCHS = 40, 10
OTHER_STAGES_SECONDS, EXPORT_SECONDS = 70.0, 20.0
"""Start-up of the stages that do not train, and of one export on one target."""
_TIMED = Target(runtime="onnxruntime", timing=Timing(runs=40))


@dataclass
class Choices:
    """Each of `train` is a value and its reason."""

    train: dict[str, tuple[Any, str]] = field(default_factory=dict)
    seeds: tuple[list[int], str] = ([0], "")
    levels: list[int] | None = None
    hours: float = 0.0


@dataclass
class Chooser:
    """`pinned` is the part of the study that the user has set, which the other choices are fitted around."""

    study: Study
    dataset: Dataset
    images: Path
    runs: Runs
    targets: int
    pinned: dict[str, Any]

    def __post_init__(self) -> None:
        self.survey, self.on_cpu = Survey.of(self.dataset), devices.torch_device() == "cpu"
        self._speeds: dict[str, Speed] = {}

    def _levels(self, size: int) -> list[int] | None:
        return [4, 8, 16, 32] if self.survey.median_object * size < SMALL_OBJECT else None

    def _recipe(self, size: int, epochs: int) -> dict[str, tuple[Any, str]]:
        batch = min(8 if self.on_cpu or self.survey.images < 2000 else 16, max(self.survey.images, 2))
        recipe = {
            "epochs": (epochs, ""),
            "image_size": (size, ""),
            "batch": (batch, "small, since few images give few steps"),
            "nominal_batch": (batch, "every batch moves the weights"),
            "optimizer": ("muon", "in a short training it gets further than SGD or AdamW"),
            "lr": (0.008, "for Muon"),
            "momentum": (0.9, "for Muon"),
            "schedule": ("trapezoid", "the rate stays high for half of the steps, and ends near zero"),
            "warmup_epochs": (1 if epochs >= ENOUGH_EPOCHS else 0.25, "short, as the training is"),
            "cls": (1.0, "twice the usual weight, since the classes are learnt last"),
            "validate_every": (max(epochs // 4, 1) if epochs >= ENOUGH_EPOCHS else 0, "the curve chooses nothing"),
        }
        if self.on_cpu and size > CROP * 1.25 and self.survey.large_object * size < CROP * 0.75:
            recipe["crop"] = CROP, f"the objects fit into a crop, which costs {(CROP / size) ** 2:.0%} of an image"
        if epochs < ENOUGH_EPOCHS or "crop" in recipe:
            mild = {"mosaic": 0, "scale": 0.25, "translate": 0, "saturation": 0.4, "brightness": 0.3}
            recipe |= {key: (value, "mild: the images are not seen often") for key, value in mild.items()}
        else:
            recipe["mosaic"] = 0.5, "the images are seen often enough to overfit without it"
        return recipe | {key: (value, "as you set it") for key, value in self.pinned.get("train", {}).items()}

    def _run(self, name: str, size: int, epochs: int = 1) -> Run:
        own = self.runs.settings[name]
        recipe = {key: value for key, (value, _) in self._recipe(size, epochs).items()} | own.get("train", {})
        levels = {"levels": self._levels(size)} if name == OURS and self._levels(size) else {}
        return validate(Run, own | levels | {"train": recipe}, "--set")

    def seconds(self, size: int, epochs: int, seeds: int) -> float:
        """For the whole study. Each model is timed once, and taken to cost in proportion to its pixels."""
        total, val = OTHER_STAGES_SECONDS, len(self.dataset.splits["val"])
        for name in self.runs.settings:
            run = self._run(name, size, epochs)
            if (kind := f"{name} {run.levels}") not in self._speeds:
                self._speeds[kind] = measure_speed(run, None, self.dataset, self.images, Path())
            scoring = self._speeds[kind].inference(val, size)
            total += seeds * (self._speeds[kind].training(run.train, self.dataset) + 2 * scoring)
            total += self.targets * (EXPORT_SECONDS + scoring)
        return total

    def _sizes(self, latency_ms: float | None) -> tuple[list[int], int, str]:
        """The sizes to choose from, largest first; the one that the objects need; and what limits them."""
        survey = self.survey
        if size := self.pinned.get("train", {}).get("image_size"):
            return [self._run(next(iter(self.runs.settings)), size).train.image_size], size, "as you set it"
        native = whole_strides(survey.long_side)
        # YOLO11n predicts no box past 960 pixels.
        needed = min(native, 960, max(256, whole_strides(CLEAR_OBJECT / survey.median_object)))
        largest, limit = min(native, max(needed, 640)), ""
        for name in self.runs.settings if latency_ms else ():
            assert latency_ms
            watch = Stopwatch(self.study, _TIMED, self.dataset, self.images, Path())
            fits, _ = watch.largest_size(partial(self._run, name), range(SMALLEST, largest + 1, 32), "fp32", latency_ms)
            largest, limit = fits, f"the largest within {latency_ms:g} ms" if fits < largest else limit
        return list(range(largest, min(largest, 256) - 1, -32)), min(needed, largest), limit

    def choose(self, hours: float | None, latency_ms: float | None) -> Choices:
        budget = USED_SHARE * (hours or DEFAULT_HOURS) * 3600
        sizes, needed, limit = self._sizes(latency_ms)
        given = self.pinned.get("seeds")
        most, fewest = (len(given),) * 2 if isinstance(given, list) and given else (3, 1)
        # A verdict needs seeds, but a good model comes first: small objects need their pixels, and all need epochs.
        ladder = [(size, most, ENOUGH_EPOCHS) for size in sizes if size >= needed]
        ladder += [(size, fewest, FEW_EPOCHS) for size in sizes if size <= needed]
        size, seeds, _ = next(
            (rung for rung in ladder if self.seconds(rung[0], rung[2], rung[1]) <= budget), ladder[-1]
        )
        if len(sizes) > 1:
            self._speeds.clear()  # Timed again at the chosen size.
        epochs = self._most_epochs(size, seeds, budget)
        capped = hours is None and epochs > MOST_EPOCHS_UNASKED
        epochs = self._run(next(iter(self.runs.settings)), size, MOST_EPOCHS_UNASKED if capped else epochs).train.epochs

        train = self._recipe(size, epochs)
        objects = f"the median object is then {self.survey.median_object * size:.0f} pixels across"
        why = limit if size == sizes[0] and limit else "the largest that the images and the hours allow"
        reasons = {
            "epochs": "more would gain little" if capped else "as many as fit",
            "image_size": f"{why}; {objects}",
        }
        train |= {key: (train[key][0], train[key][1] or reason) for key, reason in reasons.items()}
        reason = "a verdict needs several" if seeds > 1 else "the hours go into one good model; a verdict needs more"
        chosen = (given, "as you set them") if given else (list(range(seeds)), reason)
        return Choices(train, chosen, self._levels(size), self.seconds(size, epochs, seeds) / 3600)

    def _most_epochs(self, size: int, seeds: int, budget: float) -> int:
        low, high = 1, 100_000
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if self.seconds(size, middle, seeds) <= budget else (low, middle - 1)
        return low
