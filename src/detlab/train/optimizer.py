"""Ultralytics' update rule: parameter groups, warm-up, accumulation, clipping and the EMA."""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from detlab.models.detector import Detector
from detlab.study.train import TrainSettings
from detlab.train.ema import Ema
from detlab.train.freeze import backbone_parameters
from detlab.train.hardware import Hardware
from detlab.train.overflow import OverflowGuard

LARGEST_NORM = 10.0


class Optimizer:
    """Everything that happens between a backward pass and the next forward pass.

    Args:
        trained: Holds the detector and any adapters for distillation.
        detector: The part of `trained` that the EMA follows.
        settings: The recipe.
        steps: Batches in an epoch.
        hardware: In FP16, the loss is scaled.

    Example:
        >>> optimizer.backward(loss)
        >>> if optimizer.is_due(step):
        ...     optimizer.update(step)
    """

    def __init__(
        self, trained: nn.Module, detector: Detector, settings: TrainSettings, steps: int, hardware: Hardware
    ) -> None:
        self.settings, self.steps = settings, steps
        self.warmup = round(min(settings.warmup_epochs, settings.epochs - 1) * steps)
        self.accumulate = max(round(settings.nominal_batch / settings.batch), 1)
        self.ema = Ema(detector)
        self.updates, self.last_update = 0, -1
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        self._guard = OverflowGuard(trained, self.scaler, hardware.processes) if self.scaler.is_enabled() else None

        self.parameters = [value for value in trained.parameters() if value.requires_grad]
        # Gradients are zeroed and never freed: a CUDA graph's own outputs are overwritten by its next replay.
        self.gradients = [torch.zeros_like(value) for value in self.parameters]
        for value, gradient in zip(self.parameters, self.gradients, strict=True):
            value.grad = gradient
        self._trained, self._backbone = trained, backbone_parameters(detector) if settings.backbone_lr != 1 else set()
        self.rule = self._make_rule()

    def _make_rule(self, excitations: bool = True) -> Any:
        settings, trained, backbone = self.settings, self._trained, self._backbone

        def groups(values: Sequence[Tensor], weight_decay: float = 0.0, first_lr: float = 0.0) -> list[dict[str, Any]]:
            """One group, and a second for those of `values` that learn at the backbone's rate."""
            shared = {"weight_decay": weight_decay, "first_lr": first_lr}
            own = [value for value in values if value in backbone]
            second = [shared | {"params": own, "lr_share": settings.backbone_lr}] if own else []
            return [shared | {"params": [value for value in values if value not in backbone]}, *second]

        # By name, so that in a checkout an edit to Muon retrains only the runs that use it.
        muon: Any = import_module("detlab.train.muon") if settings.optimizer == "muon" else None
        kernels = muon.hidden_kernels(trained, excitations) if muon else []
        biases = [value for name, value in trained.named_parameters() if value.requires_grad and "bias" in name]
        apart = {*biases, *kernels}
        others = [value for value in self.parameters if value not in apart]
        decay = settings.weight_decay * settings.batch * self.accumulate / settings.nominal_batch
        plain = [
            *groups([value for value in others if value.ndim > 1], decay),
            *groups([value for value in others if value.ndim <= 1]),
            *groups(biases, first_lr=settings.warmup_bias_lr if settings.optimizer == "sgd" else 0.0),
        ]
        if settings.optimizer == "sgd":
            sgd = torch.optim.SGD(plain, settings.lr, settings.momentum, nesterov=True, fused=True)
            # Fused SGD leaves these uninitialised if the FP16 scaler skips its first step.
            for value in self.parameters:
                sgd.state[value]["momentum_buffer"] = torch.zeros_like(value)
            return sgd
        adamw = torch.optim.AdamW(plain, settings.lr, (settings.momentum, 0.999), fused=True)
        rates = {"lr": settings.lr, "momentum": settings.momentum}
        return muon.Muon(adamw, [group | rates for group in groups(kernels, decay)]) if kernels else adamw

    def rate(self, step: int) -> float:
        done = step // self.steps / self.settings.epochs
        fallen = done if self.settings.schedule == "linear" else (1 - math.cos(done * math.pi)) / 2
        if self.settings.schedule == "trapezoid":
            fallen = max(0.0, 2 * step / (self.steps * self.settings.epochs) - 1)
        return self.settings.lr * (1 - fallen * (1 - self.settings.final_lr))

    def _warm(self, step: int, first: float, last: float) -> float:
        return float(np.interp(step, (0, self.warmup), (first, last))) if self.warmup else last

    def is_due(self, step: int) -> bool:
        """Whether the weights move after this batch, counted from the start of training."""
        last = step == self.settings.epochs * self.steps - 1
        return last or step - self.last_update >= round(self._warm(step, 1, self.accumulate))

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()
        if self._guard:
            self._guard.after_pass(loss)

    def update(self, step: int) -> None:
        for group in self.rule.param_groups:
            group["lr"] = self._warm(step, group["first_lr"], self.rate(step)) * group.get("lr_share", 1)
            if "momentum" in group:
                group["momentum"] = self._warm(step, self.settings.warmup_momentum, self.settings.momentum)
        self.scaler.unscale_(self.rule)
        nn.utils.clip_grad_norm_(self.parameters, LARGEST_NORM, foreach=True)
        self.scaler.step(self.rule)
        if self._guard:
            self._guard.update_scale()
        torch._foreach_zero_(self.gradients)
        self.updates, self.last_update = self.updates + 1, step
        self.ema.update(self.updates)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rule": self.rule.state_dict(),
            "scaler": self.scaler.state_dict(),
            "average": self.ema.model.state_dict(),
            "gradients": self.gradients,
            "counts": (self.updates, self.last_update),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The state may come from any device and precision. Load the trained module's own state first."""
        if "muon" in state["rule"] and not self.rule.fits(state["rule"]):
            # Release 0.1.0 gave squeeze-and-excitation blocks to AdamW, and its training goes on as it began.
            self.rule = self._make_rule(excitations=False)
        self.rule.load_state_dict(state["rule"])
        self.ema.model.load_state_dict(state["average"])
        self.updates, self.last_update = state["counts"]
        if state["scaler"]:  # Only FP16 has a loss scale.
            self.scaler.load_state_dict(state["scaler"])
        # Gradients that wait for the next update are stored with the scale of that training.
        for gradient, stored in zip(self.gradients, state["gradients"], strict=True):
            gradient.copy_(stored)
        torch._foreach_mul_(self.gradients, self.scaler.get_scale() / state["scaler"].get("scale", 1.0))
        if self._guard:
            self._guard.remember()
        elif not all(stored.isfinite().all() for stored in state["gradients"]):
            torch._foreach_zero_(self.gradients)  # They overflowed, and the scaler would have skipped their update.
