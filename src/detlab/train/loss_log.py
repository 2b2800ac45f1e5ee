"""An epoch's loss terms. They stay on the device until a line is printed, since reading one waits for it."""

import numpy as np
import torch
from torch import Tensor

from detlab.errors import InputError

MOST_OVERFLOWS = 10
"""Batches in a row whose FP16 loss may be non-finite."""


def not_finite(label: str, epoch: int, names: list[str]) -> InputError:
    return InputError(
        f"{label}: the loss is not finite in epoch {epoch + 1}, in: {', '.join(names)}. "
        "Lower train.lr, lengthen train.warmup_epochs, or set train.precision to fp32."
    )


class LossLog:
    """Averages the terms, and stops a training whose loss is not finite.

    Args:
        label: The run and seed, for the message.
        limit: How many non-finite batches in a row stop it. Fewer are left out of the means, and counted.

    Example:
        >>> log = LossLog("run-0", limit=1)
        >>> log.add({"box": torch.tensor(2.0)})
        >>> log.means(epoch=0)
        {'loss/box': 2.0}
    """

    def __init__(self, label: str, limit: int) -> None:
        self._label, self._limit, self._in_a_row = label, limit, 0
        self.start_epoch()

    def start_epoch(self) -> None:
        self._waiting: list[dict[str, Tensor]] = []
        self._sums: dict[str, np.float32] = {}
        self._finite = self._overflows = 0

    def add(self, terms: dict[str, Tensor]) -> None:
        self._waiting.append(terms)

    def means(self, epoch: int) -> dict[str, float]:
        """Each term's mean over this epoch so far, and the number of `overflows` if there were any."""
        if waiting := self._waiting:
            columns = {name: torch.stack([row[name] for row in waiting]).float().cpu().numpy() for name in waiting[0]}
            for row in zip(*columns.values(), strict=True):
                self._count(dict(zip(columns, row, strict=True)), epoch)
            waiting.clear()
        means = {f"loss/{name}": float(total) / self._finite for name, total in self._sums.items()}
        return means | ({"overflows": self._overflows} if self._overflows else {})

    def _count(self, terms: dict[str, np.float32], epoch: int) -> None:
        if broken := [name for name, term in terms.items() if not np.isfinite(term)]:
            self._in_a_row, self._overflows = self._in_a_row + 1, self._overflows + 1
            if self._in_a_row >= self._limit:
                raise not_finite(self._label, epoch, broken)
        else:
            self._in_a_row, self._finite = 0, self._finite + 1
            self._sums = {name: self._sums.get(name, np.float32(0)) + term for name, term in terms.items()}
