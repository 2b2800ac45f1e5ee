"""Shape-NWD exactly as the YOLO-DoS paper prints it. docs/yolo-dos.md says why it is not the default."""

from torch import Tensor

from detlab.train.losses.box_pair import BoxPair, saturate


def shape_nwd_printed(predicted: Tensor, truth: Tensor, nwd_constant: float = 300.0) -> Tensor:
    """1 − exp(−d/c), with d = hh·(Δx/c)² + ww·(Δy/c)² + (Δw² + Δh²)/8."""
    pair, c = BoxPair.of(predicted, truth), nwd_constant
    d = pair.shape_weights() * (pair.offset / c).square() + (pair.size - pair.true_size).square() / 8
    return saturate(d.sum(1) / c)
