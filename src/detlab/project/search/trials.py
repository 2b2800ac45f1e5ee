"""A worker process: asks Optuna for trials, and trains, exports and scores each until the time is up."""

import math
import os
import time
from contextlib import closing, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
import torch
from filelock import FileLock
from optuna.trial import TrialState

from detlab.errors import InputError
from detlab.files import remove, replacing, value_digest
from detlab.models import stored
from detlab.models.build import build
from detlab.models.model_card import ModelCard
from detlab.models.starting_weights import load_starting_weights
from detlab.project.latency import Stopwatch
from detlab.project.search.space import Candidate, Settings, Space, takes_whole_numbers
from detlab.project.search.state import State
from detlab.report.search_record import TrialRow
from detlab.stages.training_curve import curve_scorer
from detlab.study import devices
from detlab.study.schema import Job
from detlab.study.search import Range
from detlab.study.shares import Share
from detlab.train.trainer import Trainer

CANDIDATE, KEY, ROW, HISTORY = "candidate", "key", "row", "history"
"""The parameter that picks a candidate, and the attributes of a trial."""
MOST_REPEATS = 40
"""So many trials in a row that were all tried before mean that the space is used up."""
SCORINGS = 3
"""Along a trial. It can be stopped at each but the last."""


def _suggest(trial: optuna.Trial, key: str, values: list[Any] | Range) -> Any:
    if not isinstance(values, Range):
        return values[trial.suggest_categorical(key, range(len(values)))]  # A value may be a list or a mapping.
    if takes_whole_numbers(key):
        return trial.suggest_int(key, int(values.low), int(values.high), log=values.log)
    return float(f"{trial.suggest_float(key, values.low, values.high, log=values.log):.3g}")


def usual_parameters(space: Space, candidates: list[Candidate], place: int) -> dict[str, Any]:
    """The candidate under the study's own recipe, as far as the space holds that."""
    parameters, recipe = {CANDIDATE: place}, space.run(candidates[place].run).train.model_dump(mode="json")
    for key, values in space.recipes(candidates[place].run).items():
        if isinstance(values, Range) and values.low <= (recipe[key] or 0) <= values.high:
            parameters[key] = recipe[key]
        elif isinstance(values, list) and recipe[key] in values:
            parameters[key] = values.index(recipe[key])
    return parameters


@dataclass(frozen=True)
class Worker:
    space: Space
    watch: Stopwatch
    state: State
    candidates: list[Candidate]
    epochs: int
    deadline: float
    """By `time.time`. It does not hold until one trial is complete."""

    def work(self, share: Share, seed: int) -> None:
        os.environ.update(share.variables)
        study, repeats = self.state.open(seed), 0
        while repeats < MOST_REPEATS and not self._is_late(study):
            with FileLock(self.state.folder / "asking.lock"):
                trial = study.ask()
                candidate = self.candidates[trial.suggest_categorical(CANDIDATE, range(len(self.candidates)))]
                recipe = {key: _suggest(trial, key, each) for key, each in self.space.recipes(candidate.run).items()}
                own = candidate.run.get("train", {}) | {"image_size": candidate.size} | recipe
                key = value_digest([(settings := candidate.run | {"train": own}), candidate.precision])
                others = (each for each in study.trials if each.state != TrialState.FAIL or ROW in each.user_attrs)
                twin = next((each for each in others if each.user_attrs.get(KEY) == key), None)
                if twin:  # Optuna learns nothing new from it.
                    study.tell(trial, state=TrialState.FAIL)
                else:
                    trial.set_user_attr(KEY, key)
            repeats = repeats + 1 if twin else 0
            if not twin and not self._try(study, trial, candidate, settings, self.state.trial_folder(key)):
                return

    def _is_late(self, study: optuna.Study) -> bool:
        finished = [each for each in study.trials if ROW in each.user_attrs] if time.time() > self.deadline else []
        return any(each.state == TrialState.COMPLETE for each in finished) or len(finished) >= len(self.candidates)

    def _try(
        self, study: optuna.Study, trial: optuna.Trial, candidate: Candidate, settings: Settings, folder: Path
    ) -> bool:
        """False if the time ran out first. The trial is then left for the next `detlab search`."""
        target = self.watch.shaped(candidate.size, candidate.precision)
        assert target.input
        row = TrialRow(
            number=trial.number,
            model=candidate.model,
            run=settings,
            precision=candidate.precision,
            input=(target.input.width, target.input.height),
            status="stopped early",
            epochs=0,
            AP=None,
            latency_ms=candidate.latency_ms,
        )
        try:
            with devices.using(devices.torch_device()), redirect_stdout(None):
                if not self._train(study, trial, row, folder):
                    return False
            if row.epochs == self.epochs:
                result = self.watch.measure(folder / "model", target, "score")
                row.AP, row.problems = result.AP, result.problems
                row.status = "failed" if result.AP is None else "complete"
        except InputError as error:  # Such as a rate at which the loss is not finite.
            row.status, row.problems = "failed", [str(error)]
        trial.set_user_attr(ROW, row.model_dump(mode="json"))
        states = {"complete": TrialState.COMPLETE, "stopped early": TrialState.PRUNED, "failed": TrialState.FAIL}
        study.tell(trial, row.AP if row.status == "complete" else None, states[row.status])
        remove(folder / "resume")
        return True

    def _train(self, study: optuna.Study, trial: optuna.Trial, row: TrialRow, folder: Path) -> bool:
        dataset, images, root, seed = self.watch.dataset, self.watch.images, self.watch.root, self.space.study.seeds[0]
        whole = self.space.run(row.run).train
        # The epochs without mosaic keep their share of the shorter schedule.
        close_mosaic = round(whole.close_mosaic * min(1, self.epochs / whole.epochs))
        every = math.ceil(self.epochs / SCORINGS)
        run = self.space.run(row.run, epochs=self.epochs, validate_every=every, close_mosaic=close_mosaic)
        torch.manual_seed(seed)
        detector = build(run.architecture, len(dataset.classes), root)
        load_starting_weights(detector, run, dataset.classes, root)
        validate = curve_scorer(dataset, images, self.space.study.evaluate, run.train.image_size)
        trainer = Trainer(Job(f"trial-{row.number}", seed, run), detector, None, dataset, images, validate, root)
        with closing(trainer.train(folder / "resume")) as epochs:
            for figures in epochs:
                row.epochs, row.AP = int(figures["epoch"]), figures.get("val/AP", row.AP)
                trial.set_user_attr(HISTORY, trainer.history)
                if row.epochs == self.epochs:
                    break
                if "val/AP" in figures:
                    trial.report(figures["val/AP"], row.epochs)
                    if trial.should_prune():
                        return True
                if self._is_late(study):
                    return False
        names = {"classes": dataset.classes, "class_ids": dataset.class_ids}
        card = ModelCard(architecture=run.architecture, image_size=run.train.image_size, **names)
        with replacing(folder / "model") as draft:
            stored.save(draft, trainer.model, card, root)
        return True
