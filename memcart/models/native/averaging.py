"""Averaging the weights over the last updates, which is less noisy than any single update."""

import torch
from torch import Tensor


class Average:
    """The running mean of `weights` after each of the last `share` of `total` updates."""

    def __init__(self, weights: list[Tensor], share: float, total: int) -> None:
        self._weights, self._skipped = weights, total - round(share * total)
        self.means = [torch.zeros_like(tensor) for tensor in weights if share]

    def add(self, done: int) -> None:
        """Add the current weights to the mean, if update number `done` is among those averaged."""
        if done > self._skipped:
            torch._foreach_lerp_(self.means, self._weights, 1 / (done - self._skipped))

    def apply(self, done: int) -> None:
        """Overwrite the weights with their mean, unless training stopped before averaging began."""
        if done > self._skipped:
            torch._foreach_copy_(self._weights, self.means)
