"""What a built file must show on its own hardware: its precision, finite outputs, and its AP."""

from collections import Counter
from pathlib import Path

import numpy as np

from detlab.data.record import Dataset
from detlab.deploy.benchmark.result import ExportFacts
from detlab.deploy.export.sample_images import extremes
from detlab.deploy.inference.evaluation import evaluate
from detlab.deploy.runtimes.base import Runner
from detlab.score.thresholds import store_matches
from detlab.study.evaluate import EvaluateSettings
from detlab.study.targets import Precision


def verify(runner: Runner, asked: Precision) -> ExportFacts:
    """The checks that need no dataset."""
    layers = runner.precisions()
    facts = ExportFacts(layers=layers, built_precision=built_precision(layers))
    if facts.built_precision != asked:
        counts = ", ".join(f"{count} in {kind}" for kind, count in layers.most_common())
        facts.problems.append(f"{asked} was asked for, but its layers were built as {counts}.")
    images = extremes(runner.description.frame)
    if broken := [name for name, pixels in images.items() if not np.isfinite(runner(pixels)).all()]:
        facts.problems.append(f"It gives NaN or infinity on images that are all {', '.join(broken)}.")
    return facts


def score(runner: Runner, dataset: Dataset, images: Path, settings: EvaluateSettings, folder: Path) -> ExportFacts:
    """The file's AP on the validation split. What its confidence thresholds are chosen from goes into `folder`."""
    try:
        evaluation = evaluate(runner, dataset, images, settings, predictions=True)
    except FloatingPointError:
        return ExportFacts(problems=["It gives NaN or infinity on validation images."])
    if evaluation.predictions is not None:
        store_matches(folder, evaluation.truth, evaluation.predictions, dataset.classes, settings)
    summary = evaluation.scores().summary
    return ExportFacts(AP=summary["AP"], AP50=summary["AP50"])


def built_precision(layers: Counter[str]) -> str:
    """FP32 means every layer. A lower precision means most, since sensitive layers are kept out of it on purpose."""
    if layers["fp32"] == layers.total():
        return "fp32"
    kind, count = layers.most_common(1)[0]
    return kind if kind != "fp32" and 2 * count > layers.total() else "mixed"
