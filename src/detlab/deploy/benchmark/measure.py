"""Takes a portable file through every step on one device: build, verify, score and time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from detlab.data.record import Dataset
from detlab.deploy.benchmark.latency import time_file
from detlab.deploy.benchmark.result import ExportFacts, ExportResult
from detlab.deploy.benchmark.verify import score, verify
from detlab.deploy.export.sample_images import spread
from detlab.deploy.inference.evaluation import evaluate, open_stored
from detlab.deploy.metadata import Frame
from detlab.deploy.runtimes import file_in, find_device, form_of, get_runtime, obstacle, open_runner
from detlab.deploy.runtimes.base import Options
from detlab.errors import InputError
from detlab.study import devices, machine
from detlab.study.evaluate import EvaluateSettings
from detlab.study.targets import Target

Steps = Literal["score", "time", "both"]


@dataclass(frozen=True)
class Bench:
    """One target on one device of this machine. Its methods take the device's lock themselves."""

    target: Target
    device: str
    dataset: Dataset
    images: Path
    settings: EvaluateSettings

    def measure(
        self, source: Path, frame: Frame | None, calibration: Sequence[Path], folder: Path, steps: Steps = "both"
    ) -> tuple[ExportFacts, ExportFacts | None]:
        """The facts that hold whatever the labels are, and the scores. A file that does not load has no scores.

        `source` is the portable file. What is built from it goes into `folder`.
        """
        runtime, options = get_runtime(self.target.runtime), self._options(frame)
        file = file_in(folder, runtime) if runtime.builds else source
        with devices.using(self.device):
            try:
                if runtime.builds:
                    runtime.build(source, file, self.target, self.device, calibration)
                facts = verify(runner := open_runner(file, options), self.target.precision)
            except (RuntimeError, InputError) as error:
                # The record is shared with other machines, so it names no folder of this one.
                cause = str(error).replace(f"{folder}/", "").replace(f"{source.parent}/", "")
                return ExportFacts(problems=[f"It could not be built or loaded: {cause}"]), None
            scores = None if steps == "time" else score(runner, self.dataset, self.images, self.settings, folder)
            del runner
        if steps == "score" or (scores and scores.problems):
            return facts, scores
        files = [self.images / name for name in self.dataset.splits["val"].files]
        return facts.plus(time_file(file, options, files, self.target.timing, self.settings)), scores

    def score(self, file: Path, frame: Frame | None, folder: Path) -> ExportFacts | None:
        """The scores of a file that is already built. None if it no longer loads."""
        with devices.using(self.device):
            try:
                runner = open_runner(file, self._options(frame))
            except InputError:
                return None
            return score(runner, self.dataset, self.images, self.settings, folder)

    def _options(self, frame: Frame | None) -> Options:
        threads = self.target.timing.threads or machine.threads()
        return Options(self.device, threads, frame=frame, half=self.target.precision == "fp16", trust=True)


def reference_ap(
    model: Path, frame: Frame | None, dataset: Dataset, images: Path, settings: EvaluateSettings
) -> float | None:
    """The AP that an export has to keep: the stored model's, at the export's input size."""
    return evaluate(open_stored(model, frame), dataset, images, settings).scores().summary["AP"]


def export_and_measure(
    model: Path,
    target: Target,
    dataset: Dataset,
    images: Path,
    folder: Path,
    settings: EvaluateSettings | None = None,
    steps: Steps = "both",
) -> ExportResult:
    """Export, build, verify, score and time a stored model, with no lab.

    Args:
        model: A stored model's folder. Any source code in it is run.
        target: What to build. Raises InputError if this machine cannot run it.
        dataset: Its `train` images calibrate, and its `val` split is scored.
        images: The folder that the dataset's file names start from.
        folder: Where the files are written.
        steps: Leaves out the scoring or the timing.

    Example:
        >>> export_and_measure(model, Target(runtime="openvino"), dataset, images, Path("out")).status
        'passed'
    """
    from detlab.deploy.export.exporter import Exporter

    if (cause := obstacle(target)) or (device := find_device(target)) is None:
        raise InputError(f"{target.runtime} cannot be measured: {cause}.")
    settings, training = settings or EvaluateSettings(), [images / file for file in dataset.splits["train"].files]
    folder.mkdir(parents=True, exist_ok=True)
    with devices.using(devices.torch_device()):
        source, exported = Exporter(model, training, settings, trust=True).write(form_of(target), folder)
        if steps != "time":
            exported.reference_AP = reference_ap(model, exported.input, dataset, images, settings)
    bench = Bench(target, device, dataset, images, settings)
    facts, scores = bench.measure(source, exported.input, spread(training, target.calibration_images), folder, steps)
    names = {"run": model.name, "seed": 0, "target": target.runtime, "device": devices.describe(device)}
    return ExportResult.judge(exported.plus(facts, scores), target, scores is not None, **names)
