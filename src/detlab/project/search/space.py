"""What a search may try: models, input sizes, precisions and settings of the recipe."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from detlab.errors import InputError, nearest
from detlab.project.custom.starts import FINE_TUNING, OURS
from detlab.study.reading import validate
from detlab.study.schema import Run, Study
from detlab.study.search import Range
from detlab.study.targets import RUNTIMES, Precision, Target
from detlab.study.train import TrainSettings

Settings = dict[str, Any]
"""A run as params.yaml holds it: its `train` has only what differs from the study's."""
PREFIX = "search-"
"""Starts the names of the runs and tables that a search adds."""
_OWN_MODELS: list[Settings] = [
    {"model": OURS},
    {"model": OURS, "levels": [16, 32]},
    {"model": OURS, "levels": [4, 8, 16, 32]},
    {"model": "detlab-s"},
]


class Candidate(BaseModel):
    """A model that meets the latency at this size and precision."""

    run: Settings
    size: int
    precision: Precision
    latency_ms: float

    @property
    def model(self) -> str:
        return describe(self.run)


def describe(run: Settings) -> str:
    levels = ["/".join(map(str, run["levels"]))] if "levels" in run else []
    others = [f"{key}: {value}" for key, value in run.items() if key not in ("model", "levels", "train")]
    return " ".join([run.get("model", OURS), *levels, *others])


def base_run(study: Study, name: str | None) -> str | None:
    """The run that the search starts from: by default the first exported one that is trained, or else the first."""
    trained = [each for each in (*study.exports, *study.runs, *study.students) if not study.is_single(each)]
    if name is not None and name not in trained:
        raise InputError(f"--base: the study trains no run or student '{name}'. {nearest(name, trained)}")
    # Earlier winners are passed over, so that the same command goes on with the same search.
    return name or next((each for each in trained if not each.startswith(PREFIX)), None)


@dataclass(frozen=True)
class Space:
    study: Study
    base: str | None

    def run(self, settings: Settings, **train: Any) -> Run:
        recipe = self.study.train.model_dump(exclude_unset=True) | settings.get("train", {}) | train
        return validate(Run, settings | {"train": recipe}, "search")

    @property
    def first(self) -> Settings:
        """The base run, without a teacher or another run's weights."""
        if self.base is None:
            return {"model": OURS, "train": FINE_TUNING}
        run, shared = self.study.all_runs[self.base], self.study.train.model_dump(mode="json")
        own = run.model_dump(mode="json", include=set(Run.model_fields) - {"train"}, exclude_defaults=True)
        if run.weights in self.study.all_runs:
            del own["weights"]
        recipe = run.train.model_dump(mode="json", exclude={"image_size"})
        return own | {"train": {key: value for key, value in recipe.items() if value != shared[key]}}

    @property
    def models(self) -> list[Settings]:
        """Without a pretrained model in the study, the default ones download nothing."""
        if given := self.study.search.models:
            return [{"model": each} if isinstance(each, str) else each for each in given]
        first = self.run(self.first)
        if first.weights or (first.timm_name and first.pretrained):
            others = [each | {"train": FINE_TUNING} for each in _OWN_MODELS]
        else:
            others = [
                {"model": "yolo11n"},
                {"model": "drone-n"},
                *(each | {"pretrained": False} for each in _OWN_MODELS),
            ]
        return [self.first, *(each for each in others if self.run(each).architecture != first.architecture)]

    def precisions(self, target: Target) -> list[Precision]:
        """Most exact first."""
        built = RUNTIMES[target.runtime].precisions
        for precision in (precision for precision in self.study.search.precisions if precision not in built):
            raise InputError(f"search.precisions: {target.runtime} is not built in {precision}. Remove it.")
        has_int8 = target.hardware == "cpu" or target.runtime == "tensorrt"
        wanted = set(self.study.search.precisions) or {target.precision, "int8" if has_int8 else target.precision}
        return [precision for precision in built if precision in wanted]

    def recipes(self, settings: Settings) -> dict[str, list[Any] | Range]:
        """The values to try for keys of `train`."""
        if self.study.search.train is not None:
            return self.study.search.train
        run, first = self.run(settings), self.run(self.first).train
        found: dict[str, list[Any] | Range] = {
            "lr": Range(low=first.lr / 3, high=first.lr * 3, log=True),
            "cls": sorted({0.5, 1.0, 2.0, first.cls}),
            "mosaic": sorted({0.0, 0.5, first.mosaic}),
        }
        pretrained = run.timm_name and run.pretrained
        return found | ({"backbone_lr": Range(low=0.01, high=0.3, log=True)} if pretrained else {})

    def check(self) -> None:
        """Refuse a space that holds an impossible run, before any time is spent."""
        for settings in self.models:
            if not isinstance(settings.get("train", {}), dict) or self.run(settings).is_checkpoint:
                raise InputError(f"search.models: {json.dumps(settings)} is not a run that can be trained.")
            for key, values in self.recipes(settings).items():
                if key in ("image_size", "epochs"):
                    raise InputError(f"search.train.{key}: use search.{key.rstrip('s')}s.")
                for value in (values.low, values.high) if isinstance(values, Range) else values:
                    self.run(settings, **{key: value})


def takes_whole_numbers(key: str) -> bool:
    return TrainSettings.model_fields[key].annotation in (int, int | None)
