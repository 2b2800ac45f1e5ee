"""One model's detections on one split, with its classes matched to the dataset's by name, and their scores."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from detlab.data.classes import match_classes
from detlab.data.record import Dataset, Detections, Split
from detlab.score.matching import take
from detlab.score.protocols import PROTOCOLS, score
from detlab.score.result import CapEffect, Scores
from detlab.study.evaluate import Protocol


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Every label in it is an index into `classes`, which are the dataset's.

    A model is scored on the classes that it shares with the dataset. The others are listed in its scores.

        >>> evaluation = Evaluation.match(dataset, dataset.splits["val"], ["van", "car"], detections, "coco")
        >>> evaluation.scores().summary["AP"]
        >>> evaluation.only(["car"]).scores("visdrone").per_class
    """

    truth: Split
    """Without the objects of the classes that are not scored."""
    detections: Detections
    """As they are scored: a box may come once for each of several classes."""
    predictions: Detections | None
    """As `detlab predict` gives them, with one class for each box. None unless they were asked for."""
    classes: list[str]
    format: str
    protocol: Protocol
    missing_classes: list[str]
    """The dataset's classes that the model lacks."""
    extra_classes: list[str]
    """The model's classes that the dataset lacks."""
    max_detections: int | None = None
    """The most boxes that were kept for an image, where that is known."""

    @classmethod
    def match(
        cls,
        dataset: Dataset,
        split: Split,
        model_classes: Sequence[str],
        detections: Detections,
        protocol: Protocol,
        predictions: Detections | None = None,
        max_detections: int | None = None,
    ) -> "Evaluation":
        """From detections on `split` whose labels are indices into `model_classes`."""
        match = match_classes(model_classes, dataset.classes)
        labels = np.array([-1 if index is None else index for index in match.indices])

        def relabel(found: Detections) -> Detections:
            return replace(found, labels=labels[found.labels])

        whole = cls(
            truth=split,
            detections=relabel(detections),
            predictions=predictions and relabel(predictions),
            classes=dataset.classes,
            format=dataset.format,
            protocol=protocol,
            missing_classes=match.only_target,
            extra_classes=match.only_source,
            max_detections=max_detections,
        )
        return whole._keep([target for _, target in match.pairs])

    def only(self, names: Collection[str]) -> "Evaluation":
        """On these of the dataset's classes alone, to compare models on the classes that they all have."""
        return self._keep([label for label, name in enumerate(self.classes) if name in names])

    def _keep(self, labels: list[int]) -> "Evaluation":
        def keep(found: Detections) -> Detections:
            return take(found, np.isin(found.labels, labels))

        rows = (self.truth.labels < 0) | np.isin(self.truth.labels, labels)
        return replace(
            self,
            truth=self.truth.select(range(len(self.truth)), rows),
            detections=keep(self.detections),
            predictions=self.predictions and keep(self.predictions),
        )

    def scores(self, protocol: Protocol | None = None) -> Scores:
        """Under this protocol, or else under the one that leads."""
        scores = score(self.truth, self.detections, self.classes, protocol or self.protocol, self.format)
        scores.missing_classes, scores.extra_classes = self.missing_classes, self.extra_classes
        objects = np.bincount(self.truth.owners[~self.truth.ignored])
        if self.max_detections and (crowded := int((objects > self.max_detections).sum())):
            scores.caps.append(CapEffect(setting="max_detections", limit=self.max_detections, images=crowded))
        return scores

    def all_scores(self) -> dict[Protocol, Scores]:
        return {protocol: self.scores(protocol) for protocol in PROTOCOLS}
