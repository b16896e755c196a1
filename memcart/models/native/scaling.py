"""Loss scaling for fp16, in which small gradients would round to zero."""

import torch
from torch import Tensor

_FIRST_SCALE = 2.0**15
_STEPS_TO_DOUBLE = 1000


class LossScale:
    """A dynamic loss scale whose whole state stays on the device."""

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), _FIRST_SCALE, device=device)
        self.good_steps = torch.zeros((), dtype=torch.int32, device=device)

    def remove(self, gradients: list[Tensor]) -> Tensor:
        """Unscale `gradients` in place and adjust the scale. Return 1 on overflow, or else 0."""
        overflowed = torch.zeros_like(self.scale)
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, overflowed, 1 / self.scale)
        torch._amp_update_scale_(self.scale, self.good_steps, overflowed, 2, 0.5, _STEPS_TO_DOUBLE)
        return overflowed
