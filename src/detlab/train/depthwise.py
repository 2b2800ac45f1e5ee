"""Gradients of depthwise convolutions on a CPU, in the two cases where oneDNN has no fast kernel.

Those are the weights of a kernel wider than 3, and the input of a strided convolution in bfloat16. Its fallback is 10
to 50 times slower, and took over a third of a step on MobileNetV4.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

Pair = tuple[int, int]


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair) -> Tensor:
        context.save_for_backward(x, weight)
        context.geometry = stride, padding
        return F.conv2d(x, weight, bias, stride, padding, 1, len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (stride, padding), needed = context.saved_tensors, context.geometry, context.needs_input_grad
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        of_input = of_weight = None
        if needed[0]:
            dtype = x.dtype if max(stride) == 1 else torch.float32
            blank = torch.empty_like(x, dtype=dtype)  # Only its shape and layout are read.
            operands = gradient.to(dtype), blank, weight.to(dtype), None, stride, padding, (1, 1), False, (0, 0)
            of_input = torch.ops.aten.convolution_backward(*operands, len(weight), (True, False, False))[0].to(x.dtype)
        if needed[1]:
            # Each channel of each image is convolved with its own gradient, which oneDNN does quickly.
            planes = x.permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)
            kernels = gradient.flatten(0, 1)[:, None]
            each = F.conv2d(planes, kernels, None, 1, padding, stride, len(kernels))
            each = each[0, :, : weight.shape[2], : weight.shape[3]].reshape(len(x), *weight.shape)
            of_weight = each.sum(0)
        return of_input, of_weight, gradient.sum((0, 2, 3)) if needed[2] else None, None, None


class FastDepthwise(TorchFunctionMode):
    """Within this context, those convolutions get the gradients above. Their outputs stay the same."""

    def __init__(self, dtype: torch.dtype) -> None:
        """`dtype` is what autocast would convolve in."""
        super().__init__()
        self.dtype = dtype

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # `nn.Conv2d` passes all seven arguments by position, and its sizes as tuples.
        if func is torch.conv2d and len(args) == 7 and all(isinstance(each, tuple) for each in args[3:6]):
            x, weight, bias, stride, padding, dilation, groups = args
            is_slow = weight.shape[3] > 3 or (max(stride) > 1 and self.dtype == torch.bfloat16)
            if is_slow and dilation == (1, 1) and 1 < groups == len(weight) == x.shape[1] and torch.is_grad_enabled():
                cast = (None if each is None else each.to(self.dtype) for each in (x, weight, bias))
                return _Depthwise.apply(*cast, stride, padding)
        return func(*args, **(kwargs or {}))
