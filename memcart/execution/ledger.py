"""What tasks have cost."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from memcart.models.backend import Hardware


class Spent(NamedTuple):
    step: str
    """Such as `training`."""
    cpu_seconds: float
    """Of all of the worker's threads, in the attempt that succeeded."""


Ledger = Callable[[Spent], None]


def metered(work: Callable[[Hardware], Any], hardware: Hardware) -> tuple[Any, float]:
    began = time.process_time()
    return work(hardware), time.process_time() - began
