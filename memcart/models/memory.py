"""Splitting a batch into parts when it does not fit in GPU memory."""

from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")


def in_parts(work: Callable[[int], T], parts: int, most: int) -> tuple[T, int]:
    """Call `work(parts)`, doubling `parts` after each out-of-memory error.

    Return the result and the number of parts that succeeded. The error is raised once `parts` has
    reached `most`.
    """
    while True:
        try:
            return work(parts), parts
        except RuntimeError as error:
            if parts >= most or not is_out_of_memory(error):
                raise
        # This is outside `except`, where the traceback no longer holds the failed call's tensors.
        torch.cuda.empty_cache()
        parts *= 2


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether `error` reports that the GPU ran out of memory.

    On a shared GPU, CUDA and cuBLAS can run out before torch's allocator does.
    """
    signs = "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)
