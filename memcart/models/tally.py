"""How far a training has come."""

from dataclasses import dataclass

from memcart.errors import DivergedError

_EXPLODED = 2.0


@dataclass
class Tally:
    updates: int = 0
    first_nll: float = 0.0
    epoch_tokens: int = 0
    epoch_seconds: float = 0.0

    def require_sound(self, last_nll: float) -> None:
        """An exploded model can stay finite. A passing spike is fine, so the last epoch decides."""
        if last_nll > _EXPLODED * self.first_nll:
            raise DivergedError(f"its loss rose from {self.first_nll:.3g} to {last_nll:.3g}")
