"""Measurement of the CPU time that tasks use."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from memcart.models.backend import Hardware


class Spent(NamedTuple):
    """The CPU time that one task used."""

    step: str
    """The step that the task belongs to, such as `training`."""
    cpu_seconds: float
    """The time of all of the worker's threads, in the attempt that succeeded."""


Ledger = Callable[[Spent], None]
"""A callback that receives the CPU time of each finished task."""


def metered(work: Callable[[Hardware], Any], hardware: Hardware) -> tuple[Any, float]:
    """Run `work`, and return its result and the CPU seconds that it took."""
    began = time.process_time()
    return work(hardware), time.process_time() - began
