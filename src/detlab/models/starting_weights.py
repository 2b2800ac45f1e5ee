"""Gives a new detector the weights that its run starts from."""

from pathlib import Path
from typing import NamedTuple

from detlab.models.built_in import TIMM_BACKBONE
from detlab.models.detector import Detector
from detlab.models.plugin import import_part
from detlab.models.transfer import transfer
from detlab.study.schema import Run


class StartingWeights(NamedTuple):
    transferred: str | None = None
    """What was loaded, as a sentence. None for a training from scratch."""
    backbone_revision: str | None = None
    """The Hugging Face repository and commit of a pretrained backbone, as `timm/NAME@COMMIT`."""


def load_starting_weights(detector: Detector, run: Run, classes: list[str], root: Path | None) -> StartingWeights:
    """Load the run's `weights`, or else its backbone's pretrained weights. Either may be downloaded, once."""
    if run.weights:
        return StartingWeights(transfer(detector, run.weights, classes, root))
    if run.timm_name and run.pretrained:
        revision = import_part(f"{TIMM_BACKBONE}:load_pretrained")(detector)
        return StartingWeights(f"The backbone starts from the pretrained weights {revision}.", revision)
    return StartingWeights()
