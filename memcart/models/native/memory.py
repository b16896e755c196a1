"""Getting by on a GPU that has too little memory for a whole batch."""

from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")


def in_parts(work: Callable[[int], T], parts: int, most: int) -> tuple[T, int]:
    """Call `work` with twice as many `parts` until it fits. Returns its result and the parts."""
    while True:
        try:
            return work(parts), parts
        except torch.OutOfMemoryError:
            if parts >= most:
                raise
        torch.cuda.empty_cache()  # Only here has the traceback let go of the failed try's tensors.
        parts *= 2
