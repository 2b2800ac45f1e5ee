"""Scores for the training curve. They choose nothing: the stored model is always the last epoch's."""

from collections.abc import Callable
from pathlib import Path

from detlab.data.record import Dataset
from detlab.deploy.inference.evaluation import evaluate
from detlab.deploy.runtimes.base import Options
from detlab.deploy.runtimes.torch import Runner
from detlab.models.detector import Detector
from detlab.models.model_card import ModelCard
from detlab.study.evaluate import EvaluateSettings


def curve_scorer(
    dataset: Dataset, images: Path, settings: EvaluateSettings, image_size: int
) -> Callable[[Detector], dict[str, float]]:
    """A function that scores a detector in training just as `evaluate` will score the stored model.

    >>> curve_scorer(dataset, images, study.evaluate, 640)(detector)
    {'val/AP': 21.4, 'val/AP50': 37.0}
    """
    # The detector is already built, so its card needs no architecture.
    card = ModelCard.model_construct(classes=dataset.classes, class_ids=dataset.class_ids, image_size=image_size)  # type: ignore[call-arg]

    def validate(detector: Detector) -> dict[str, float]:
        runner = Runner((detector, card), Options(str(next(detector.parameters()).device), many=True))
        try:
            summary = evaluate(runner, dataset, images, settings).scores().summary
        except FloatingPointError:
            # Early in a training, BatchNorm's running statistics can overflow the output of sound weights.
            return {}
        return {f"val/{name}": value for name in ("AP", "AP50") if (value := summary[name]) is not None}

    return validate
