"""YOLO-DS: Fine-Grained Feature Decoupling via Dual-Statistic Synergy Operator for Object Detection.

This file has the operator (DSO), and the two gates that it feeds in each CSP block.

Where the paper is silent or wrong (docs/yolo-ds.md): MSG adds the noise of equation 15, in training only; its groups
are consecutive and as even as possible; its weights are multiplied by their number; and both gates start uniform
and learn in damped steps.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import C2f

from detlab.errors import InputError
from detlab.models.surgery import replace_modules
from detlab.study.model import ModelSettings

# With β = 0, as in the paper's table 1, the temperature's sigmoid can round to zero.
_COLDEST = 1e-4
# Under half of FP16's largest number, so that a softmax can still subtract one logit from another.
_LARGEST = 3e4
# μd passes FP16's largest number once μ and d reach 256. Folding moves this factor from it into the weights.
_HEADROOM = 1024
# TensorRT refuses a pooling window of this many elements. The map at stride 4 has more from 1,280 pixels up.
_WINDOW_LIMIT = 100_000


def statistic(operator: str, mean: Tensor, peak: Tensor, folded: bool = False) -> Tensor:
    """Equation 6 for `dso`: y = μd + μ + d, where d = peak − μ.

    An FP16 runtime may drop every cast, so the folded form gives y / `_HEADROOM`, and never an infinity.
    """
    small_mean, small_peak = (mean / _HEADROOM, peak / _HEADROOM) if folded else (mean, peak)
    if operator != "dso":
        return small_mean if operator == "mean" else small_peak
    y = small_mean * (peak - mean) + small_peak
    return y.clamp(-_LARGEST, _LARGEST) if folded else y


def _pooled_peak(x: Tensor) -> Tensor:
    """ONNX Runtime pools in its blocked layout, but would copy the map out of it for a reduction."""
    height, width = (int(side) for side in x.shape[2:])
    if height * width < _WINDOW_LIMIT:
        return F.max_pool2d(x, (height, width))
    return F.max_pool2d(F.max_pool2d(x, (1, width)), (height, 1))


class Projection(nn.Linear):
    """A 1×1 convolution of a (B, C) statistic, in FP32 at least, whatever the network's precision.

    Its input is large and all positive, so a step moves every weight of a row the same way, and the gate saturates.
    Damping stores W·√C in place of W: the same function and parameters, learnt in smaller steps.
    """

    def __init__(self, channels: int, outputs: int, damped: bool) -> None:
        super().__init__(channels, outputs)
        self.gain = channels**-0.5 if damped else 1.0

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, y: Tensor) -> Tensor:
        return F.linear(y if self.gain == 1 else y * self.gain, self.weight.to(y.dtype), self.bias.to(y.dtype))

    def absorb(self, factor: float) -> None:
        """Move the gain, and a factor that the input will lack, into the weights."""
        self.weight.mul_(self.gain * factor)
        self.gain = 1.0


class PathGate(nn.Module):
    """MSG, equations 13 to 17: w = softmax((z + softplus(z_scale)·ε) / T), with T = α·σ(z_t) + β.

    From the statistic (B, C) to a weight for each concatenated channel (B, paths·width).
    """

    membership: Tensor

    def __init__(self, channels: int, paths: int, width: int, settings: ModelSettings) -> None:
        super().__init__()
        groups = paths if settings.msg_groups == "paths" else min(settings.msg_groups, paths)
        self.alpha, self.beta = settings.msg_alpha, settings.msg_beta
        self.logits = Projection(channels, groups, settings.gate_damping)
        self.noise_scale: Projection | None = Projection(channels, groups, settings.gate_damping)
        self.temperature = Projection(channels, groups, settings.gate_damping)
        # Faint at first: at softplus(0) = 0.7, the noise would drown logits that start at zero.
        nn.init.constant_(self.noise_scale.bias, -2)
        sizes = torch.tensor([len(group) * width for group in torch.arange(paths).tensor_split(groups)])
        membership = torch.eye(groups).repeat_interleave(sizes, 1) * (groups if settings.msg_rescale else 1)
        self.register_buffer("membership", membership, persistent=False)

    def forward(self, y: Tensor) -> Tensor:
        z = self.logits(y)
        if self.training and self.noise_scale is not None:
            z = z + F.softplus(self.noise_scale(y)) * torch.randn_like(z)
        temperature = self.alpha * self.temperature(y).sigmoid() + self.beta
        if self.beta < _COLDEST:
            temperature = temperature.clamp(min=_COLDEST)
        return (z / temperature).clamp(-_LARGEST, _LARGEST).softmax(1) @ self.membership.to(z.dtype)


class GatedCsp(nn.Module):
    """A C2f or C3k2 whose concatenation is multiplied by DSG's σ(W·y + b) and by MSG's weights.

    It takes over the block's layers under their own names, so that the ungated model's weights fit it.
    """

    def __init__(self, block: Any, settings: ModelSettings) -> None:
        super().__init__()
        self.cv1, self.cv2, self.m = block.cv1, block.cv2, block.m
        channels, paths = block.cv1.conv.in_channels, 2 + len(block.m)
        self.dsg = Projection(channels, paths * block.c, settings.gate_damping) if settings.is_on("dsg") else None
        self.msg = PathGate(channels, paths, block.c, settings) if settings.is_on("msg") else None
        self.dsg_operator, self.msg_operator = settings.dsg_operator, settings.msg_operator
        self.folded = False

    def gate(self, x: Tensor) -> Tensor:
        """(B, C, H, W) to (B, paths·width, 1, 1): both gates as one factor, so that the maps are multiplied once."""
        wide = torch.promote_types(x.dtype, torch.float32)
        mean = F.adaptive_avg_pool2d(x, 1).flatten(1).to(wide)
        peak = (_pooled_peak(x) if self.folded else x.amax((2, 3))).flatten(1).to(wide)
        read = [operator for gate, operator in ((self.dsg, self.dsg_operator), (self.msg, self.msg_operator)) if gate]
        with torch.autocast(x.device.type, enabled=False):
            y = {operator: statistic(operator, mean, peak, self.folded) for operator in dict.fromkeys(read)}
            gates = [self.dsg(y[self.dsg_operator]).sigmoid()] if self.dsg else []
            gates += [self.msg(y[self.msg_operator])] if self.msg else []
        return (gates[0] * gates[1] if len(gates) == 2 else gates[0])[:, :, None, None]

    def forward(self, x: Tensor) -> Tensor:
        gate = self.gate(x)
        paths = list(self.cv1(x).chunk(2, 1))
        for bottleneck in self.m:
            paths.append(bottleneck(paths[-1]))
        return self.cv2(torch.cat(paths, 1) * gate.to(paths[0].dtype))

    def fold(self) -> None:
        if self.folded:
            return
        self.folded = True
        if self.msg:
            self.msg.noise_scale = None
        for projection in (self.dsg, *([self.msg.logits, self.msg.temperature] if self.msg else [])):
            if projection:
                projection.absorb(_HEADROOM)


def add_gates(network: nn.Module, settings: ModelSettings) -> None:
    def gated(module: nn.Module) -> nn.Module | None:
        return GatedCsp(module, settings) if type(module).forward is C2f.forward else None

    if not replace_modules(network, gated):
        raise InputError(
            f"{'dsg' if settings.is_on('dsg') else 'msg'}: {settings.model} has no C2f or C3k2 block to gate. "
            "Turn the gates off, or use YOLOv8, YOLOv10, YOLO11, YOLO26 or YOLO-DoS."
        )
