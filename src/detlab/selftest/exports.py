"""Checks that a small model learns, and that each runtime keeps its accuracy."""

import tempfile
from pathlib import Path

from detlab.data.record import Dataset
from detlab.deploy.benchmark.measure import export_and_measure
from detlab.deploy.inference.evaluation import evaluate, open_stored
from detlab.deploy.runtimes import obstacle
from detlab.files import replacing
from detlab.models import stored
from detlab.models.model_card import ModelCard
from detlab.selftest.outcome import Failed, Skipped
from detlab.selftest.scenes import SIZE, SMALL, make_trainer, scenes
from detlab.study import devices
from detlab.study.evaluate import EvaluateSettings
from detlab.study.targets import RUNTIMES, Precision, Target, Timing

LEAST_AP50 = 80
TOLERANCES = {"fp32": 0.5, "fp16": 2.0, "int8": 5.0}
"""The AP that an export may lose. These are wider than a study's, since a box here is a dozen pixels wide."""
_RECIPE = {"epochs": 24, "batch": 8, "nominal_batch": 8, "lr": 0.01, "momentum": 0.9, "warmup_epochs": 1}


def _data(scratch: Path) -> tuple[Dataset, Path]:
    return scenes(scratch, train=96, val=32)


def _trained(scratch: Path) -> Path:
    """The stored model's folder. It is trained once, in the precision that a study would get."""
    if not (folder := scratch / "model").exists():
        dataset, _ = data = _data(scratch)
        trainer = make_trainer(scratch, SMALL, "muon", data, scale=0.25, close_mosaic=4, **_RECIPE)
        list(trainer.train(scratch / "learning"))
        card = ModelCard(
            architecture=trainer.job.run.architecture,
            classes=dataset.classes,
            class_ids=dataset.class_ids,
            image_size=SIZE,
        )
        with replacing(folder) as draft:
            stored.save(draft, trainer.model, card, scratch)
    return folder


def learn(scratch: Path) -> str:
    summary = evaluate(open_stored(_trained(scratch)), *_data(scratch), EvaluateSettings()).scores().summary
    sentence = f"AP {summary['AP'] or 0:.1f} and AP50 {summary['AP50'] or 0:.1f} on generated scenes"
    if (summary["AP50"] or 0) < LEAST_AP50:
        raise Failed(f"{sentence}, where AP50 should pass {LEAST_AP50}")
    return sentence


def export(scratch: Path, runtime: str, precision: Precision, nms: bool) -> str:
    """On the device that is being tested, if the runtime runs there. The form with NMS also takes batches."""
    kind, usable = devices.torch_device().partition(":")[0], RUNTIMES[runtime].devices
    if kind == "cpu" and kind not in usable:
        raise Skipped(f"{runtime} needs a card")
    target = Target(
        runtime=runtime,
        precision=precision,
        # ONNX Runtime's CUDA provider has no kernels for most INT8 layers.
        device=kind if kind in usable and (runtime, precision) != ("onnxruntime", "int8") else "cpu",
        nms=nms,
        max_batch=2 if nms else 1,
        tolerance=TOLERANCES[precision],
        calibration_images=32,
        timing=Timing(runs=20, warmup=3, pause_ms=0),
    )
    if reason := obstacle(target):
        raise Skipped(reason)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        row = export_and_measure(_trained(scratch), target, *_data(scratch), Path(folder))
    if row.status != "passed":
        raise Failed(" ".join(row.problems))
    return f"AP {row.AP:.1f}, against {row.reference_AP:.1f} before the export; {row.p50_ms:.2f} ms on {row.device}"
