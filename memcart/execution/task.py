"""A unit of work for the scheduler, and its retry policy."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from memcart.execution.cluster.attempts import AttemptError, Mishap, Work

_PAUSES: dict[Mishap, tuple[float, ...]] = {
    "exception": (2, 20),
    # A spot instance can lose a worker before Ray notices that the node is gone.
    "worker lost": (0,) * 5,
    "node lost": (0,) * 49,
}
"""The seconds to wait before each retry, by kind of failure."""


def _raise(error: Exception) -> None:
    raise error


@dataclass(eq=False)
class Task:
    """A function to run on a worker, with callbacks for its result.

    `work` may run several times. Afterwards the driver calls one callback, once: `then` with the
    result, or `otherwise` with the error.
    """

    name: str
    work: Work
    uses_model: bool = False
    """Whether it needs the CPUs and GPU of a model, rather than one CPU."""
    then: Callable[[Any], None] = lambda result: None
    otherwise: Callable[[Exception], None] = _raise
    step: str = ""
    """The step under which its CPU time is recorded."""
    node: str | None = None
    """The id of the node to run on, if it is meant for a particular one."""
    mishaps: Counter[Mishap] = field(default_factory=Counter)
    """The number of failed attempts, by kind of failure."""
    shunned: set[str] = field(default_factory=set)
    """The nodes on which it has failed, which retries avoid.

    A broken node is always free, so it would otherwise receive every retry.
    """

    def pause_after(self, error: AttemptError) -> float | None:
        """Count a failed attempt. Return the seconds until the retry, or None if none is left."""
        self.mishaps[error.mishap] += 1
        self.shunned |= {error.node} if error.node else set()
        pauses, count = _PAUSES[error.mishap], self.mishaps[error.mishap]
        return pauses[count - 1] if count <= len(pauses) else None
