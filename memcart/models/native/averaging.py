"""The mean of a training's last weights, which is steadier than any one of them."""

import torch
from torch import Tensor


class Average:
    """Of `weights` after each of the last `share` of `total` updates."""

    def __init__(self, weights: list[Tensor], share: float, total: int) -> None:
        self._weights, self._skipped = weights, total - round(share * total)
        self.means = [torch.zeros_like(tensor) for tensor in weights if share]

    def add(self, done: int) -> None:
        if done > self._skipped:
            torch._foreach_lerp_(self.means, self._weights, 1 / (done - self._skipped))

    def apply(self, done: int) -> None:
        """Overwrite the weights, unless training has stopped short of the averaging."""
        if done > self._skipped:
            torch._foreach_copy_(self._weights, self.means)
