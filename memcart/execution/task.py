"""A piece of work, and how often it is tried."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from memcart.execution.cluster.attempts import AttemptError, Mishap, Work

_PAUSES: dict[Mishap, tuple[float, ...]] = {
    "exception": (2, 20),
    "worker lost": (0,) * 5,  # A spot machine can lose a worker before Ray misses the node.
    "node lost": (0,) * 49,
}
"""The seconds before each further attempt."""


def _raise(error: Exception) -> None:
    raise error


@dataclass(eq=False)
class Task:
    """`work` runs on a worker, perhaps several times. Afterwards `then` or `otherwise` runs once,
    on the driver."""

    name: str
    work: Work
    uses_model: bool = False
    """Whether it needs a model's share of CPUs and GPU, rather than one CPU."""
    then: Callable[[Any], None] = lambda result: None
    otherwise: Callable[[Exception], None] = _raise
    step: str = ""
    """What its cost is booked under."""
    node: str | None = None
    mishaps: Counter[Mishap] = field(default_factory=Counter)
    shunned: set[str] = field(default_factory=set)
    """Nodes on which it has failed. A broken node is always free, and would get every retry."""

    def pause_after(self, error: AttemptError) -> float | None:
        """Count a failed attempt, and return the seconds until the next; None after the last."""
        self.mishaps[error.mishap] += 1
        self.shunned |= {error.node} if error.node else set()
        pauses, count = _PAUSES[error.mishap], self.mishaps[error.mishap]
        return pauses[count - 1] if count <= len(pauses) else None
