"""Precise BN: statistics measured for the final weights (Wu and Johnson, "Rethinking 'Batch' in BatchNorm", 2021).

Running averages describe earlier weights than the averaged ones that are stored, and after a short training they still
hold part of their initial values.
"""

from collections.abc import Container, Iterable

import torch
from torch import Tensor, nn

from detlab.models.detector import DenseDetector, Detector
from detlab.train.losses.detection_loss import run_branch

MOST_BATCHES = 100


@torch.no_grad()
def precise_bn(detector: Detector, batches: Iterable[Tensor], frozen: Container[nn.Module] = ()) -> None:
    """The detector stays in evaluation mode, so the statistics are those without its training noise."""
    layers = (layer for layer in detector.modules() if isinstance(layer, nn.BatchNorm2d) and layer not in frozen)
    momenta = {layer: layer.momentum for layer in layers}
    for layer in momenta:
        layer.train().momentum = None  # A plain mean over the batches.
        if layer.num_batches_tracked is not None:
            layer.num_batches_tracked.zero_()
    for images in batches:
        neck = detector.maps(images).neck
        for branch in detector.branches if isinstance(detector, DenseDetector) else []:
            run_branch(branch, neck)
    for layer, momentum in momenta.items():
        layer.eval().momentum = momentum
