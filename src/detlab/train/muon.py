"""Muon (Jordan et al., 2024) on a detector's hidden convolutions, and AdamW on everything else.

The rule is that of `torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`. That class multiplies in bfloat16 even
where it is only emulated, takes one matrix at a time, and makes the FP16 scaler wait for the device.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from detlab.train.hardware import has_bf16

A, B, C = 3.4445, -4.7750, 2.0315
ITERATIONS, EPSILON = 5, 1e-7
ADAMW_STEP = 0.2
"""The usual root mean square of AdamW's step. Muon's is scaled to it, so that one rate serves both."""
_EXCITATIONS = ("SqueezeExcite", "SEModule", "EffectiveSEModule", "SqueezeExcitation")
"""timm's and torchvision's classes."""


def hidden_kernels(trained: nn.Module, excitations: bool = True) -> list[Tensor]:
    """Of the convolutions that mix all their channels, without the stem and the outputs, which have a bias.

    Those of squeeze-and-excitation blocks count despite theirs. Their inputs all have one sign, so AdamW's steps add up
    along a row, and at Muon's rate saturate the gates within a hundred steps.
    """
    blocks = (block for block in trained.modules() if excitations and type(block).__name__ in _EXCITATIONS)
    gating = {layer for block in blocks for layer in block.modules()}
    layers = (layer for layer in trained.modules() if isinstance(layer, nn.Conv2d))
    mixing = (layer for layer in layers if layer.groups == 1 and layer.in_channels > 3)
    hidden = {layer.weight for layer in mixing if layer.bias is None or layer in gating}
    return [value for value in trained.parameters() if value.requires_grad and value in hidden]


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of (k, m, n) matrices near 1, by Newton-Schulz: X ← (A + B·G + C·G²) X, G = X Xᵀ."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, dtype).mT
    x = (matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp_(min=EPSILON)).to(dtype)
    if dtype == torch.float32 and 2 * x.shape[2] > 3 * x.shape[1]:
        return _product_of_factors(x @ x.mT) @ x
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x


def _product_of_factors(gram: Tensor) -> Tensor:
    """The same iterations on (m, m) matrices alone, which is less work for a wide X. bfloat16 is too coarse for it."""

    def factor_of(gram: Tensor) -> Tensor:
        factor = torch.baddbmm(gram, gram, gram, beta=B, alpha=C)
        factor.diagonal(dim1=1, dim2=2).add_(A)
        return factor

    product = factor = factor_of(gram)
    for _ in range(ITERATIONS - 1):
        gram = factor @ gram @ factor.mT
        factor = factor_of(gram)
        product = factor @ product
    return product


def _as_matrix(kernel: Tensor) -> Tensor:
    """A view of a channels-last kernel and of its gradient, with a row for each filter."""
    assert kernel.grad is not None
    matrix, gradient = (part.detach().permute(0, 2, 3, 1).view(len(kernel), -1) for part in (kernel, kernel.grad))
    matrix.grad = gradient
    return matrix


class _Stack(NamedTuple):
    """One group's matrices of one shape, which are multiplied as a batch."""

    group: dict[str, Any]
    matrices: list[Tensor]
    momentum: Tensor


class Muon:
    """Two optimizers as one, so that the FP16 scaler skips a step for both or for neither.

    Args:
        adamw: A fused AdamW, for every other parameter.
        groups: Each has `params` (channels-last kernels with gradients), `lr`, `momentum` and `weight_decay`.

    Example:
        >>> group = {"params": hidden_kernels(model), "lr": 0.01, "momentum": 0.9, "weight_decay": 0.0}
        >>> Muon(adamw, [group]).step()
    """

    # As with PyTorch's fused optimizers, GradScaler then sets `found_inf` on the device, and does not wait to read it.
    _step_supports_amp_scaling = True

    def __init__(self, adamw: torch.optim.Optimizer, groups: list[dict[str, Any]]) -> None:
        self._adamw = adamw
        self._groups = [group | {"params": [*map(_as_matrix, group["params"])]} for group in groups]
        self._stacks = []
        for group in self._groups:
            alike = defaultdict(list)
            for matrix in group["params"]:
                alike[matrix.shape].append(matrix)
            self._stacks += [_Stack(group, each, torch.zeros_like(torch.stack(each))) for each in alike.values()]
        momenta = {one: own for stack in self._stacks for one, own in zip(stack.matrices, stack.momentum, strict=True)}
        self._momenta = [momenta[matrix] for group in self._groups for matrix in group["params"]]
        self._dtype = torch.bfloat16 if has_bf16(self._momenta[0].device) else torch.float32

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self._adamw.param_groups + self._groups

    def step(self) -> None:
        """The gradients must be unscaled already."""
        found_inf = self._adamw.found_inf = getattr(self, "found_inf", None)  # type: ignore[attr-defined]
        self._adamw.step()
        skipped = None if found_inf is None else found_inf > 0
        for group, matrices, momentum in self._stacks:
            gradients = torch.stack([matrix.grad for matrix in matrices])  # type: ignore[misc]
            if skipped is not None:
                gradients = torch.where(skipped, momentum, gradients)
            momentum.lerp_(gradients, 1 - group["momentum"])
            steps = orthogonalize(gradients.lerp_(momentum, group["momentum"]), self._dtype).float()
            steps.mul_(ADAMW_STEP * max(steps.shape[1:]) ** 0.5).add_(
                torch.stack(matrices), alpha=group["weight_decay"]
            )
            if skipped is not None:
                steps.masked_fill_(skipped, 0)
            torch._foreach_add_(matrices, steps.unbind(), alpha=-group["lr"])

    def state_dict(self) -> dict[str, Any]:
        state = {index: {"momentum_buffer": momentum} for index, momentum in enumerate(self._momenta)}
        return {"adamw": self._adamw.state_dict(), "muon": {"state": state}}

    def fits(self, state: dict[str, Any]) -> bool:
        """Whether a stored state divides the parameters between the two rules as this does."""
        own, stored = self._adamw.param_groups, state["adamw"]["param_groups"]
        return [len(group["params"]) for group in own] == [len(group["params"]) for group in stored]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adamw.load_state_dict(state["adamw"])
        for index, stored in state["muon"]["state"].items():
            self._momenta[index].copy_(stored["momentum_buffer"])
