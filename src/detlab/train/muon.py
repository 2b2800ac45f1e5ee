"""Muon (Jordan et al., 2024) on a detector's hidden convolutions, and AdamW on everything else."""

from typing import Any

import torch
from torch import Tensor, nn


def hidden_kernels(trained: nn.Module) -> list[Tensor]:
    """Of the convolutions that mix all their channels, without the stem and the outputs, which have a bias."""
    layers = (layer for layer in trained.modules() if isinstance(layer, nn.Conv2d))
    hidden = {layer.weight for layer in layers if layer.groups == 1 and layer.in_channels > 3 and layer.bias is None}
    return [value for value in trained.parameters() if value.requires_grad and value in hidden]


def _as_matrix(kernel: Tensor) -> Tensor:
    """A view of a channels-last kernel and of its gradient with a row for each filter, since Muon takes no other."""
    assert kernel.grad is not None
    matrix, gradient = (part.detach().permute(0, 2, 3, 1).view(len(kernel), -1) for part in (kernel, kernel.grad))
    matrix.grad = gradient
    return matrix


class MuonBeside:
    """Two optimisers as one, so that the FP16 scaler skips a step for both or for neither."""

    def __init__(self, adamw: torch.optim.Optimizer, kernels: list[Tensor], lr: float, decay: float) -> None:
        group = {"params": [_as_matrix(kernel) for kernel in kernels], "first_lr": 0.0}
        # Scaled to the size of AdamW's steps, so that one rate serves both.
        self._rules = {"adamw": adamw, "muon": torch.optim.Muon([group], lr, decay, adjust_lr_fn="match_rms_adamw")}

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for rule in self._rules.values() for group in rule.param_groups]

    def step(self) -> None:
        for rule in self._rules.values():
            rule.step()

    def state_dict(self) -> dict[str, Any]:
        return {name: rule.state_dict() for name, rule in self._rules.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, rule in self._rules.items():
            rule.load_state_dict(state[name])
