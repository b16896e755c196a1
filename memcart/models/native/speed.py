"""Choosing the fastest implementation for this machine, with plain torch as the fallback."""

import os
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from memcart.models.native.batches import Indices
from memcart.models.native.cpu.library import build_errors, library_for
from memcart.models.native.cpu.operations import FusedOperations, OneThreadOperations
from memcart.models.native.dropout import NO_DROPOUT, Dropout
from memcart.models.native.gradients import GradientAccumulator
from memcart.models.native.graphs import CudaGraphs, GraphRunner, compile_layers
from memcart.models.native.operations import Operations
from memcart.models.native.transformer import Transformer

_WIDEST_SMALL_MODEL = 256
_UPDATES_TO_CAPTURE = 500
"""The fewest updates for which CUDA graphs are captured."""
_UPDATES_TO_COMPILE = 10_000
"""The fewest updates for which compiling is worth the minute or so that it takes."""


def wants_plain() -> bool:
    """Return whether `MEMCART_PLAIN` turns off the CPU kernels, compilation and CUDA graphs."""
    return os.environ.get("MEMCART_PLAIN", "0") not in ("", "0")


def operations_for(model: Transformer, dropout: Dropout = NO_DROPOUT) -> Operations:
    """Return the fastest available operations for the model's device and precision."""
    may_fuse = model.device.type == "cpu" and not wants_plain()
    library = library_for(model.embedding.dtype) if may_fuse else None
    if library is None:
        return Operations(dropout)
    return (OneThreadOperations if _outruns_blas(model) else FusedOperations)(library, dropout)


def _outruns_blas(model: Transformer) -> bool:
    """Return whether memcart's matrix multiplication is expected to be faster than torch's.

    torch's libraries are tuned for Intel CPUs, where they are faster on large matrices and with
    AMX.
    """
    cpu = torch.cpu.get_capabilities()
    return (
        torch.get_num_threads() == 1
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and (model.recipe.width <= _WIDEST_SMALL_MODEL or "AMD" in cpu.get("cpu_name", ""))
        and (model.embedding.dtype == torch.float32 or not cpu.get("amx_bf16"))
    )


def accelerate(
    gradients: GradientAccumulator,
    batches: Sequence[Indices],
    updates: int,
    warn: Callable[[str], None],
) -> Callable[[Indices, Tensor], Tensor]:
    """Return `gradients.accumulate_rows`, or a faster equivalent for a long run on a GPU."""
    if gradients.model.device.type == "cpu" and not (wants_plain() or library_for(torch.float32)):
        warn(
            "The CPU kernels could not be built, so training is slower. They need a working C++ "
            f"compiler (c++ or $CXX). The error was: {build_errors[torch.float32]}"
        )
    if gradients.model.device.type != "cuda" or wants_plain() or updates < _UPDATES_TO_CAPTURE:
        return gradients.accumulate_rows
    if updates >= _UPDATES_TO_COMPILE:
        compile_layers(gradients, batches[len(batches) // 2], warn)
    return GraphRunner(gradients, batches, CudaGraphs(), warn).accumulate_rows
