"""Turns a detector's training form into the one that is deployed, which computes the same with fewer layers."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from ultralytics.nn.modules import Conv, ConvTranspose, RepConv, RepVGGDW
from ultralytics.nn.modules.block import Attention
from ultralytics.nn.tasks import BaseModel

from detlab.models.detector import DenseDetector, Detector
from detlab.models.surgery import replace_modules

_HEADROOM = 256.0


class Fp16SafeAttention(nn.Module):
    """Ultralytics' attention, with q·k scaled down until its largest value is subtracted. FP16 then holds it."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.qkv, self.proj, self.pe = attention.qkv, attention.proj, attention.pe
        self.heads, self.scale = attention.num_heads, attention.scale
        self.widths = [attention.key_dim, attention.key_dim, attention.head_dim]

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).flatten(2).unflatten(1, (self.heads, sum(self.widths))).split(self.widths, 2)
        logits = (q * (self.scale / _HEADROOM)).transpose(2, 3) @ k
        weights = ((logits - logits.amax(3, keepdim=True)) * _HEADROOM).softmax(3)
        return self.proj((v @ weights.transpose(2, 3)).reshape(x.shape) + self.pe(v.reshape(x.shape)))


def fold[D: Detector](detector: D, keep_branches: bool = False) -> D:
    """A frozen copy in evaluation mode. A module with parallel branches merges them in a `fold()` of its own.

    An NMS-free head loses the branch that only trains it, unless `keep_branches`.
    """
    folded = deepcopy(detector).eval().requires_grad_(False)
    if isinstance(folded, DenseDetector) and not keep_branches:
        folded.head.fuse()
    for module in list(folded.modules()):
        if callable(own := getattr(module, "fold", None) or getattr(module, "reparameterize", None)):
            own()
    _fold_ultralytics(folded)
    for module in list(folded.modules()):
        if isinstance(module, nn.Sequential):
            fold_pairs(module, list(pairwise(module._modules)))
    replace_modules(folded, lambda module: Fp16SafeAttention(module) if type(module) is Attention else None)
    return folded.eval().requires_grad_(False)


def fold_pairs(module: nn.Module, names: list[tuple[str, str]]) -> None:
    """Merge each named BatchNorm into the convolution that feeds it."""
    for first, second in names:
        conv, norm = getattr(module, first, None), getattr(module, second, None)
        if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
            setattr(module, first, fuse_conv_bn_eval(conv, norm))
            setattr(module, second, nn.Identity())


def _fold_ultralytics(detector: Detector) -> None:
    """Ultralytics' own `fuse`, shown only the blocks that it knows."""
    holder = BaseModel()
    holder.model = nn.ModuleList(_outermost_blocks(detector))
    holder.fuse(verbose=False)


def _outermost_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """A block that merges its branches folds their convolutions in place, so those must not be folded again."""
    if isinstance(module, Conv | ConvTranspose | RepConv | RepVGGDW):
        yield module
    else:
        for child in module.children():
            yield from _outermost_blocks(child)
