"""Runs one search from start to end, or on from where it stopped."""

import itertools
import math
import sys
import time
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from optuna.trial import FrozenTrial, TrialState

from detlab.data.record import Dataset
from detlab.errors import InputError
from detlab.files import content_digest, value_digest
from detlab.project.estimate import measure_speed
from detlab.project.latency import Stopwatch
from detlab.project.search.candidates import fitting
from detlab.project.search.space import Space
from detlab.project.search.state import State
from detlab.project.search.trials import HISTORY, KEY, ROW, Worker, usual_parameters
from detlab.report.search_record import TrialRow
from detlab.stages.recipe import file_digests
from detlab.study import devices, machine
from detlab.study.lab import Lab
from detlab.study.shares import Share
from detlab.study.workers import fresh_processes, killed_on_error
from detlab.tracking.runs import writing
from detlab.tracking.runs.run_record import RunRecord, flatten
from detlab.tracking.store import Store, Unreachable

TIMING_SHARE, TRIALS, LEADERS = 0.25, 10, 3
"""Of the hours, the most that timing takes once a model fits; the trials that the rest is cut into; those kept."""
SAFE_SHARE = 0.95
"""Of the limit, for a trained leader, so that it also meets the limit when it is timed again."""
_CLOSING_SECONDS, _POLL_SECONDS = 45, 2


class Search:
    """Everything that decides a trial's result is in the name of its folder, so a changed study starts afresh."""

    def __init__(self, lab: Lab, space: Space, target: str, limit_ms: float) -> None:
        self.lab, self.space, self.target, self.limit_ms = lab, space, target, limit_ms
        study, dataset = space.study, Dataset.load(lab.record)
        unseen = replace(dataset, splits={name: dataset.splits[name] for name in ("train", "val")})
        self.watch = Stopwatch(study, study.targets[target].for_run(""), unseen, lab.images(study.data), lab.root)
        described = [
            study.model_dump(mode="json", include={"train", "search"}, exclude_defaults=True),
            [study.evaluate.scoring(), study.registry.latency_figure, study.seeds[0], limit_ms],
            [self.watch.target.model_dump(mode="json", exclude_defaults=True), devices.cpu_name(), machine.threads()],
            [(each, file_digests(lab, space.run(each), False)) for each in space.models],
            content_digest(lab.record),
        ]
        self.state = State(lab.state / "searches" / value_digest(described)[:16])

    def run(self, hours: float, shares: list[Share]) -> None:
        """`hours` are for the whole search, including what earlier calls have spent."""
        self.progress, self._trials = self.state.read(), self.state.open()
        self._began = time.time() - self.progress.seconds
        deadline = self._began + hours * 3600
        if self.progress.epochs is None:
            self._time_candidates(self._began + TIMING_SHARE * hours * 3600)
            self.progress.epochs = self.space.study.search.epochs or self._epochs(deadline - time.time())
            self._save()
        count = len(self.progress.candidates)
        print(
            f"{count} candidates meet {self.limit_ms:g} ms. A trial has {self.progress.epochs} epochs.", file=sys.stderr
        )
        self._enqueue()
        closing = min(_CLOSING_SECONDS, hours * 3600 / 10)
        worker = Worker(
            self.space, self.watch, self.state, self.progress.candidates, self.progress.epochs, deadline - closing
        )
        with ExitStack() as stack:
            seeds = itertools.count(1000 * len(self._trials.trials))
            pools = [stack.enter_context(killed_on_error(fresh_processes(1, share.threads))) for share in shares]
            working = {pool.submit(worker.work, share, next(seeds)) for pool, share in zip(pools, shares, strict=True)}
            shown = {trial.number for trial in self._finished()}
            while working:
                done, working = wait(working, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                fresh = [trial for trial in self._finished() if trial.number not in shown]
                for trial in fresh:
                    shown.add(trial.number)
                    print(_line(self._row(trial), deadline - time.time()), file=sys.stderr)
                if fresh or not working:
                    self._log()
                self._save()

    def rows(self) -> list[TrialRow]:
        return list(map(self._row, self._finished()))

    def leaders(self) -> list[TrialRow]:
        """The best complete trials that still meet the limit when trained. Exports that pass their check come first."""
        complete = [trial for trial in self._finished() if trial.state == TrialState.COMPLETE]
        found: list[TrialRow] = []
        for trial in sorted(complete, key=lambda trial: (bool(self._row(trial).problems), -(trial.value or 0))):
            row, latencies = self._row(trial), self.progress.trained_latencies
            if len(found) == LEADERS or (found and row.problems and not found[0].problems):
                break
            if row.number not in latencies:
                target = self.watch.shaped(row.run["train"]["image_size"], row.precision)
                model = self.state.trial_folder(trial.user_attrs[KEY]) / "model"
                # One busy moment moves a p95 by a tenth, which would drop a model that fits.
                latencies[row.number] = median(self.watch.time(model, target) for _ in range(3))
                self._save()
            found += [self._row(trial)] * (latencies[row.number] <= SAFE_SHARE * self.limit_ms)
        if not found:
            causes = " ".join(dict.fromkeys(problem for row in self.rows() for problem in row.problems))
            raise InputError(
                f"No trial is both complete and within the limit when trained. {causes or 'Give more --hours.'}"
            )
        return found

    def _save(self) -> None:
        self.progress.seconds = time.time() - self._began
        self.state.write(self.progress)

    def _time_candidates(self, deadline: float) -> None:
        progress = self.progress
        for settings, precision in itertools.product(self.space.models, self.space.precisions(self.watch.target)):
            if progress.candidates and time.time() > deadline:
                print("The other models are left out, since the hours are too few to time them.", file=sys.stderr)
                break
            if (pair := value_digest([settings, precision])) not in progress.timed:
                found = list(fitting(self.space, self.watch, settings, precision, self.limit_ms, progress.candidates))
                progress.candidates, progress.timed = progress.candidates + found, [*progress.timed, pair]
                self._save()
        if not progress.candidates:
            self.state.write(type(progress)())  # The machine may have been busy, so the next call times them again.
            raise InputError(f"--latency {self.limit_ms:g}: no model meets it on {self.target}. The causes are above.")

    def _epochs(self, seconds: float) -> int:
        first, watch = self.progress.candidates[0], self.watch
        run = self.space.run(first.run, image_size=first.size, validate_every=0)
        whole = measure_speed(run, None, watch.dataset, watch.images, watch.root).training(run.train, watch.dataset)
        cards = len(devices.gpus()) if devices.torch_device() == "cuda" else 1
        return min(run.train.epochs, max(3, math.floor(run.train.epochs * cards * seconds / TRIALS / whole)))

    def _enqueue(self) -> None:
        """Interrupted trials go on. At first, each model is tried at its largest size under the study's recipe."""
        study, candidates = self._trials, self.progress.candidates
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            study.enqueue_trial(trial.params)
            study.tell(trial.number, state=TrialState.FAIL)
        largest = {
            value_digest([each.run, each.precision]): place for place, each in reversed([*enumerate(candidates)])
        }
        for place in sorted(largest.values()):
            study.enqueue_trial(usual_parameters(self.space, candidates, place), skip_if_exists=True)

    def _finished(self) -> list[FrozenTrial]:
        return [trial for trial in self._trials.trials if trial.state.is_finished() and ROW in trial.user_attrs]

    def _row(self, trial: FrozenTrial) -> TrialRow:
        row = TrialRow.model_validate(trial.user_attrs[ROW])
        if row.number in self.progress.trained_latencies:
            row.latency_ms, row.timed_trained = self.progress.trained_latencies[row.number], True
        return row

    def _log(self) -> None:
        if not (waiting := [trial for trial in self._finished() if trial.number not in self.progress.logged]):
            return
        store, search = Store.of(self.lab), self.state.folder.name
        try:
            with store.connect() as client:
                for trial in waiting:
                    row = self._row(trial)
                    figures = {"AP": row.AP, "latency_ms": row.latency_ms}
                    record = RunRecord(
                        experiment=self.space.study.name,
                        name=f"search-{self.target}-trial-{row.number}",
                        identity=value_digest([search, trial.user_attrs[KEY]]),
                        settings=dict(flatten(row.run | {"precision": row.precision, "limit_ms": self.limit_ms})),
                        tags={"mlflow.source.name": "detlab", "detlab.search": search, "detlab.status": row.status},
                        history=trial.user_attrs.get(HISTORY, []),
                        metrics={name: value for name, value in figures.items() if value is not None},
                    )
                    writing.publish(client, store, record)
                    self.progress.logged.append(row.number)
        except Unreachable as error:
            print(f"detlab: {error} The trials are safe, and will be logged later.", file=sys.stderr)


def _line(row: TrialRow, seconds_left: float) -> str:
    score = "no AP" if row.AP is None else f"{row.AP:.2f} AP"
    shape = f"{row.input[0]}×{row.input[1]} {row.precision}"
    left = f"{max(seconds_left, 0) / 60:.0f} min left"
    return " ".join([f"trial {row.number}: {row.model}, {shape}: {score}, {row.status} ({left}).", *row.problems])
