"""Choosing the device and precision, configuring a process for it, and handling a full GPU."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

import torch

from memcart.models.backend import Device, Hardware, Precision

DTYPES: dict[Precision, torch.dtype] = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}

_GPU_GENERATIONS: dict[Precision, int] = {"bf16": 8, "fp16": 7, "fp32": 0}
"""The compute capability from which tensor cores support each precision (7: V100, T4; 8: A100)."""

T = TypeVar("T")


def describe(hardware: Hardware) -> Device:
    """Return the name and supported precisions of the device that `hardware` selects."""
    if _uses_gpu(hardware):
        generation, _ = torch.cuda.get_device_capability()
        precisions = tuple(name for name, since in _GPU_GENERATIONS.items() if generation >= since)
        return Device(torch.cuda.get_device_name(), True, precisions)
    name = f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"
    return Device(name, False, ("bf16", "fp32") if cpu_has_bf16() else ("fp32",))


def cpu_has_bf16() -> bool:
    is_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_avx512 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def claim(hardware: Hardware) -> torch.device:
    """Configure this process to compute on `hardware`, and return the torch device."""
    torch.set_num_threads(hardware.threads)
    # A confident softmax produces many denormal numbers, which are slow.
    torch.set_flush_denormal(True)
    # Some containers turn TF32 on, whose errors would make a score depend on its batch.
    torch.backends.cuda.matmul.allow_tf32 = False
    # cuDNN attention builds a plan for every new batch shape.
    torch.backends.cuda.enable_cudnn_sdp(False)
    _keep_freed_memory()
    return torch.device("cuda" if _uses_gpu(hardware) else "cpu")


def _uses_gpu(hardware: Hardware) -> bool:
    """Return whether to compute on a GPU, and raise an error if a granted GPU is unusable.

    The CPU replaces a granted GPU only if that GPU is declared but does not exist, as in a
    test of a cluster.
    """
    if hardware.gpu and not torch.cuda.is_available() and has_nvidia_card():
        raise RuntimeError(
            f"This machine has a GPU that torch {torch.__version__} cannot use. Check the driver "
            "with nvidia-smi, and check that torch is built for CUDA. To use the CPU instead, set "
            "gpus_per_model=0"
        )
    return hardware.gpu and torch.cuda.is_available()


def has_nvidia_card() -> bool:
    """Return whether the PCI bus lists an NVIDIA card, which it does even with a broken driver."""
    vendors = Path("/sys/bus/pci/devices").glob("*/vendor")
    return any(vendor.read_text().strip() == "0x10de" for vendor in vendors)


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from returning freed memory to the system, which costs page faults each step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def retry_in_parts(work: Callable[[int], T], parts: int, max_parts: int) -> tuple[T, int]:
    """Call `work(parts)`, doubling `parts` after each out-of-memory error.

    Return the result and the number of parts that succeeded. The error is raised once `parts` has
    reached `max_parts`.
    """
    while True:
        try:
            return work(parts), parts
        except RuntimeError as error:
            if parts >= max_parts or not is_out_of_memory(error):
                raise
        # This is outside `except`, where the traceback no longer holds the failed call's tensors.
        torch.cuda.empty_cache()
        parts *= 2


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether `error` reports that the GPU ran out of memory.

    On a shared GPU, CUDA and cuBLAS can run out before torch's allocator does.
    """
    messages = "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or any(
        message in str(error) for message in messages
    )
