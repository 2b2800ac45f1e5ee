"""What a built file must show on its own hardware before its latency counts."""

from collections import Counter
from pathlib import Path

import numpy as np

from detlab.data.record import Dataset
from detlab.deploy.benchmark.result import Proof
from detlab.deploy.export.sample_images import extremes
from detlab.deploy.inference.evaluation import validate
from detlab.deploy.runtimes.base import Runner
from detlab.study.evaluate import EvaluateSettings
from detlab.study.targets import Precision


def verify(runner: Runner, asked: Precision, dataset: Dataset, images: Path, settings: EvaluateSettings) -> Proof:
    layers = runner.precisions()
    proof = Proof(layers=layers, built_precision=built_precision(layers))
    if proof.built_precision != asked:
        counts = ", ".join(f"{count} in {kind}" for kind, count in layers.most_common())
        proof.problems.append(f"{asked} was asked for, but its layers were built as {counts}.")
    probes = extremes(runner.description.frame)
    if broken := [name for name, pixels in probes.items() if not np.isfinite(runner(pixels)).all()]:
        proof.problems.append(f"It gives NaN or infinity on images that are all {', '.join(broken)}.")
    try:
        summary = validate(runner, dataset, images, settings)
        proof.runs, proof.AP, proof.AP50 = True, summary["AP"], summary["AP50"]
    except FloatingPointError:
        proof.problems.append("It gives NaN or infinity on validation images.")
    return proof


def built_precision(layers: Counter[str]) -> str:
    """FP32 means every layer. A lower precision means most, since sensitive layers are kept out of it on purpose."""
    if layers["fp32"] == layers.total():
        return "fp32"
    kind, count = layers.most_common(1)[0]
    return kind if kind != "fp32" and 2 * count > layers.total() else "mixed"
