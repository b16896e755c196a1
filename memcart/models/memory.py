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
        except RuntimeError as error:
            if parts >= most or not is_out_of_memory(error):
                raise
        torch.cuda.empty_cache()  # Only here has the traceback let go of the failed try's tensors.
        parts *= 2


def is_out_of_memory(error: RuntimeError) -> bool:
    """On a shared GPU, CUDA and cuBLAS can run out before torch's own allocator does."""
    signs = "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)
