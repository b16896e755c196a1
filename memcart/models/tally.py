"""The progress counters of a training run, and a check for divergence."""

from dataclasses import dataclass

from memcart.errors import DivergedError

_EXPLODED = 2.0
"""The factor by which the final NLL must exceed the first for a model to count as diverged."""


@dataclass
class Tally:
    """The number of updates, the initial NLL, and the current epoch's tokens and seconds."""

    updates: int = 0
    first_nll: float = 0.0
    epoch_tokens: int = 0
    epoch_seconds: float = 0.0

    def require_sound(self, last_nll: float) -> None:
        """Raise `DivergedError` if the last epoch's NLL is far above the initial NLL.

        The loss of a diverged model can stay finite. A temporary spike is harmless, so only the
        last epoch is checked.
        """
        if last_nll > _EXPLODED * self.first_nll:
            raise DivergedError(f"its loss rose from {self.first_nll:.3g} to {last_nll:.3g}")
