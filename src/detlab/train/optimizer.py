"""Ultralytics' update rule: parameter groups, warm-up, accumulation, clipping and the moving average."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from detlab.models.detector import Detector
from detlab.study.train import TrainSettings
from detlab.train.hardware import Hardware
from detlab.train.muon import MuonBeside, hidden_kernels

LARGEST_NORM = 10.0
AVERAGE_DECAY, AVERAGE_RAMP = 0.9999, 2000


def _floats(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]


class Optimizer:
    def __init__(
        self, trained: nn.Module, detector: Detector, settings: TrainSettings, steps: int, hardware: Hardware
    ) -> None:
        """`trained` holds the detector and any adapters; an epoch has `steps` batches."""
        self.settings, self.steps = settings, steps
        self.warmup = round(min(settings.warmup_epochs, settings.epochs - 1) * steps)
        self.accumulate = max(round(settings.nominal_batch / settings.batch), 1)
        self.average = copy.deepcopy(detector).eval().requires_grad_(False)
        """The exponential moving average of the detector, which is the model that is stored."""
        self._averaged = _floats(self.average), _floats(detector)
        self.updates, self.last_update = 0, -1
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")

        named = {name: value for name, value in trained.named_parameters() if value.requires_grad}
        self.parameters = list(named.values())
        # Gradients are zeroed and never freed: a CUDA graph's own outputs are overwritten by its next replay.
        self.gradients = [torch.zeros_like(value) for value in self.parameters]
        for value, gradient in zip(self.parameters, self.gradients, strict=True):
            value.grad = gradient
        biases = [value for name, value in named.items() if "bias" in name]
        kernels = hidden_kernels(trained) if settings.optimizer == "muon" else []
        apart = {*biases, *kernels}
        others = [value for value in self.parameters if value not in apart]
        decay = settings.weight_decay * settings.batch * self.accumulate / settings.nominal_batch
        sgd = settings.optimizer == "sgd"
        groups = [
            {"params": [value for value in others if value.ndim > 1], "weight_decay": decay, "first_lr": 0.0},
            {"params": [value for value in others if value.ndim <= 1], "weight_decay": 0.0, "first_lr": 0.0},
            {"params": biases, "weight_decay": 0.0, "first_lr": settings.warmup_bias_lr if sgd else 0.0},
        ]
        self.rule: Any
        if sgd:
            self.rule = torch.optim.SGD(groups, settings.lr, settings.momentum, nesterov=True, fused=True)
            # Fused SGD leaves these uninitialised if the FP16 scaler skips its first step.
            for value in self.parameters:
                self.rule.state[value]["momentum_buffer"] = torch.zeros_like(value)
        else:
            self.rule = torch.optim.AdamW(groups, settings.lr, (settings.momentum, 0.999), fused=True)
        if kernels:
            self.rule = MuonBeside(self.rule, kernels, settings.lr, decay)

    def rate(self, epoch: int) -> float:
        done = epoch / self.settings.epochs
        fallen = done if self.settings.schedule == "linear" else (1 - math.cos(done * math.pi)) / 2
        return self.settings.lr * (1 - fallen * (1 - self.settings.final_lr))

    def _warm(self, step: int, first: float, last: float) -> float:
        return float(np.interp(step, (0, self.warmup), (first, last))) if self.warmup else last

    def is_due(self, step: int) -> bool:
        """Whether the weights move after this batch, counted from the start of training."""
        last = step == self.settings.epochs * self.steps - 1
        return last or step - self.last_update >= round(self._warm(step, 1, self.accumulate))

    def update(self, step: int) -> None:
        for group in self.rule.param_groups:
            group["lr"] = self._warm(step, group["first_lr"], self.rate(step // self.steps))
            if "momentum" in group:
                group["momentum"] = self._warm(step, self.settings.warmup_momentum, self.settings.momentum)
        self.scaler.unscale_(self.rule)
        nn.utils.clip_grad_norm_(self.parameters, LARGEST_NORM, foreach=True)
        self.scaler.step(self.rule)
        self.scaler.update()
        torch._foreach_zero_(self.gradients)
        self.updates, self.last_update = self.updates + 1, step
        torch._foreach_lerp_(*self._averaged, 1 - AVERAGE_DECAY * (1 - math.exp(-self.updates / AVERAGE_RAMP)))

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in ("rule", "scaler", "average")}
        return parts | {"gradients": self.gradients, "counts": (self.updates, self.last_update)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("rule", "scaler", "average"):
            getattr(self, name).load_state_dict(state[name])
        for gradient, stored in zip(self.gradients, state["gradients"], strict=True):
            gradient.copy_(stored)
        self.updates, self.last_update = state["counts"]
