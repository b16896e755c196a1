"""Building the kernels with the machine's C++ compiler, once, and calling them."""

import ctypes
import os
import platform
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from memcart.hashing import digest
from memcart.models.device import cpu_has_bf16

_SOURCES = Path(__file__).parent
_FLAGS = (
    "-std=c++17",
    "-O3",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fvisibility=hidden",
    "-fPIC",
)
_AVX2 = "-mavx2", "-mfma"
_INSTRUCTIONS = {"AVX2": _AVX2, "AVX512": (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512vl")}
_STORAGE = {torch.float32: (), torch.bfloat16: ("-DBF16",)}

build_errors: dict[torch.dtype, str] = {}
"""The reason why `library_for` could not build or load the kernels, for each type that failed."""

Argument = Tensor | ctypes.Structure | int | float | None


class Library:
    """A compiled kernel library, called through ctypes."""

    def __init__(self, file: Path) -> None:
        self._functions = ctypes.CDLL(str(file))

    def call(self, name: str, *arguments: Argument) -> None:
        """Call the kernel `name`. Tensors and structures are passed as pointers."""
        getattr(self._functions, name)(*map(_convert_to_c, arguments))


def _convert_to_c(argument: Argument) -> object:
    if argument is None:
        return None
    if isinstance(argument, ctypes.Structure):
        return ctypes.byref(argument)
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    return ctypes.c_void_p(argument.data_ptr())


@cache
def library_for(dtype: torch.dtype, *more_flags: str) -> Library | None:
    """Return the kernels for `dtype`, compiling them unless they are cached.

    Return None if `dtype` is not supported or there is no compiler that can build them.
    """
    if dtype not in _STORAGE:
        return None
    instructions = _INSTRUCTIONS.get(torch.backends.cpu.get_cpu_capability(), ())
    flags = [*_FLAGS, *instructions, *_STORAGE[dtype], *more_flags]
    if dtype == torch.bfloat16 and cpu_has_bf16():
        flags.append("-mavx512bf16")
    sources = [file.read_text() for file in sorted(_SOURCES.glob("*.[ch]*"))]
    name = f"kernels-{digest(sources, flags, platform.machine(), platform.libc_ver())}.so"
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in caches / "memcart", Path(scratch):  # The home folder may be read-only.
            try:
                if not (folder / name).exists():
                    _build(flags, folder / name)
                return Library(folder / name)
            except OSError as error:
                build_errors[dtype] = str(error)
    return None


def _build(flags: list[str], file: Path) -> None:
    """Compile the kernels into `file`, or raise `OSError` with the compiler's first error."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        draft = Path(scratch, file.name)
        command = [*compiler, *flags, "-shared", str(_SOURCES / "kernels.cpp"), "-o", str(draft)]
        for threads in ["-fopenmp"], []:  # Apple's compiler has no OpenMP.
            process = subprocess.run([*command, *threads], capture_output=True)
            if process.returncode == 0:
                draft.replace(file)
                return
    lines = process.stderr.decode(errors="replace").strip().splitlines() or ["no message"]
    first_error = next((line for line in lines if "error" in line), lines[0])
    raise OSError(f"{compiler[0]} exited with status {process.returncode}: {first_error}")
