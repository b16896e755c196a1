"""Measuring this machine's peak matrix multiplication speed."""

import time
from collections.abc import Callable
from functools import partial

import torch

from memcart.models.backend import Hardware, Precision
from memcart.models.device import DTYPES, claim
from memcart.models.native.cpu.functions import multiply, pack
from memcart.models.native.cpu.library import library_for

_CPU_SHAPES = (512, 512, 512), (1024, 512, 2048), (2048, 2048, 2048)
_GPU_SHAPES = (4096, 4096, 4096), (8192, 8192, 8192)
_TRIES, _SECONDS = 5, 0.2


def ceiling(hardware: Hardware, precision: Precision) -> float:
    """Measure the peak floating-point operations per second of matrix multiplication.

    The result is the best over several shapes, memory layouts, libraries and repetitions.
    """
    device, best = claim(hardware), 0.0
    for rows, depth, columns in _GPU_SHAPES if hardware.gpu else _CPU_SHAPES:
        sizes = (rows, depth), (depth, columns), (columns, depth), (rows, columns)
        a, b, b_t, out = (torch.randn(s, device=device, dtype=DTYPES[precision]) for s in sizes)
        methods: list[Callable[[], object]] = [partial(torch.mm, a, w, out=out) for w in (b, b_t.T)]
        if precision == "fp32" and not hardware.gpu and torch.backends.mkldnn.is_available():
            # On some CPUs oneDNN is much faster than the library behind `torch.mm`.
            methods.append(partial(torch._C._nn.mkldnn_linear, a.to_mkldnn(), b_t.to_mkldnn()))
        if not hardware.gpu and (library := library_for(a.dtype)):
            methods.append(partial(multiply, library, a, b, pack(library, b)))
        calls = max(
            _calls_per_second(method, hardware.gpu) for method in methods for _ in range(_TRIES)
        )
        best = max(best, 2 * rows * depth * columns * calls)
    return best


def _calls_per_second(method: Callable[[], object], is_gpu: bool) -> float:
    began, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < _SECONDS:
        for _ in range(10 if is_gpu else 1):
            method()
            calls += 1
        if is_gpu:
            torch.cuda.synchronize()
    return calls / seconds
