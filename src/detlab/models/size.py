"""A detector's parameters and operations, in its training and its deployed form."""

from copy import deepcopy
from dataclasses import dataclass

import thop
import torch

from detlab.models.detector import DenseDetector, Detector
from detlab.models.folding import fold


@dataclass(frozen=True)
class Size:
    parameters: int
    parameters_deployed: int
    gflops: float
    gflops_deployed: float


def measure(detector: Detector, image_size: int) -> Size:
    """Operations are for one square image, counted as Ultralytics counts them: twice thop's multiply-adds."""
    forms = [deepcopy(detector).cpu().float().eval(), fold(detector).cpu().float()]
    parameters = [sum(parameter.numel() for parameter in form.parameters()) for form in forms]
    return Size(parameters[0], parameters[1], _gflops(forms[0], image_size), _gflops(forms[1], image_size))


def _gflops(detector: Detector, image_size: int) -> float:
    image = torch.zeros(1, 3, image_size, image_size)
    # Given a stride, thop extrapolates from small images, which a fixed number of proposals would mislead.
    stride = 64 if isinstance(detector, DenseDetector) else None
    return 2 * thop.profile(detector, inputs=[image], stride=stride, verbose=False)[0] / 1e9
