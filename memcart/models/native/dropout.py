"""Dropout that avoids torch's CPU random numbers, which cost as much as the layers around them."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor


class Dropout:
    """Dropout at `rate`, which a CPU rounds to a multiple of 1/65,536. The default rate is 0."""

    def __init__(self, rate: float = 0.0, seed: int = 0) -> None:
        self.rate, self.threshold = rate, round(rate * 65_536)
        self._bits = np.random.SFC64(seed)

    @property
    def state(self) -> list[int]:
        """The state of the random number generator that is used on a CPU."""
        return [int(word) for word in self._bits.state["state"]["state"]]

    @state.setter
    def state(self, words: list[int]) -> None:
        self._bits.state = {**self._bits.state, "state": {"state": np.array(words, np.uint64)}}

    def draw(self, count: int) -> NDArray[np.uint16]:
        """Draw `count` 16-bit integers. A value is dropped if its draw is below `threshold`."""
        return self._bits.random_raw(-(-count // 4)).view(np.uint16)[:count]

    def __call__(self, x: Tensor) -> Tensor:
        if self.rate == 0:
            return x
        if x.device.type != "cpu" or torch.compiler.is_compiling():
            return F.dropout(x, self.rate)
        kept = (self.draw(x.numel()) >= self.threshold).view(np.uint8)
        return (x * torch.from_numpy(kept).view(x.shape).to(x.dtype)).mul_(1 / (1 - self.rate))


NO_DROPOUT = Dropout()
