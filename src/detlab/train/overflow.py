"""Lets an FP16 training go on after an activation overflowed in a forward pass. It never waits for the device.

The loss scaler skips the update. But it does not know that BatchNorm's statistics are now NaN too, and it halves the
loss scale, which cannot help a forward pass and in time rounds small gradients to zero.
"""

import torch
import torch.distributed as distributed
from torch import Tensor, nn


class OverflowGuard:
    """Undoes what a batch with a non-finite loss did.

    Args:
        trained: Holds the statistics.
        scaler: An enabled loss scaler.
        processes: How many train together. They must all keep the same scale.

    Example:
        >>> guard.after_pass(loss)
        >>> scaler.step(optimizer)
        >>> guard.update_scale()
    """

    def __init__(self, trained: nn.Module, scaler: torch.amp.GradScaler, processes: int) -> None:
        self._scaler, self._processes = scaler, processes
        self._one = torch.ones((), device=next(trained.parameters()).device)
        self._overflows = torch.zeros_like(self._one)
        # With a spare one, for a model that has no statistics.
        self._statistics = [*(each for each in trained.buffers() if each.dtype == torch.float32), self._one.clone()]
        self._sound = self._flat()
        pieces = zip(self._sound.split([each.numel() for each in self._statistics]), self._statistics, strict=True)
        self._sound_statistics = [piece.view(each.shape) for piece, each in pieces]

    def _flat(self) -> Tensor:
        return torch.cat([each.flatten() for each in self._statistics])

    def remember(self) -> None:
        """Take the present statistics as sound, after they were loaded."""
        self._sound.copy_(self._flat())

    @torch.no_grad()
    def after_pass(self, loss: Tensor) -> None:
        now, finite = self._flat(), loss.isfinite()
        sound = finite & (now.isfinite() | ~self._sound.isfinite()).all()  # A constant mask may hold infinity.
        self._sound.copy_(torch.where(sound, now, self._sound))
        torch._foreach_copy_(self._statistics, self._sound_statistics)
        self._overflows += ~finite

    def update_scale(self) -> None:
        """`scaler.update()`, but the scale stays if a forward pass since the last update overflowed."""
        if self._processes > 1:
            distributed.all_reduce(self._overflows)
        before = self._scaler.scale(self._one)
        self._scaler.update()
        self._scaler.update(torch.where(self._overflows > 0, before, self._scaler.scale(self._one)))
        self._overflows.zero_()
