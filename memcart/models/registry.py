"""Looking up a backend by name: one of memcart's, a pretrained model, or a user's class.

Looking a backend up does not import any of memcart's trainers. Building one does.
"""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass, make_dataclass
from functools import partial
from pathlib import Path
from typing import Any

from memcart.errors import InputError, require
from memcart.models import recipe as native
from memcart.models.auto import AUTO, auto
from memcart.models.backend import Backend
from memcart.models.fairseq import recipe as fairseq
from memcart.models.pretrained import recipe as pretrained
from memcart.models.pretrained import require_extra

_GPU_DRIVERS = "/proc/driver/nvidia", "/dev/nvidiactl", "/dev/kfd", "/dev/dxg"
"""The files that show a GPU driver: NVIDIA's, AMD's, or that of Windows Subsystem for Linux."""
_BYTES_PER_GPU_PROCESS = 1.9e9


@dataclass(frozen=True)
class BackendKind:
    """A registry entry, which holds a backend's presets and builds the backend from a recipe."""

    presets: Mapping[str, Callable[[], Any]]
    """The functions that return each preset's recipe, a dataclass of dataclasses of settings."""
    build: Callable[[Any], Backend]
    default_preset: str = AUTO
    auto: Callable[[int], Any] | None = None
    """The function that derives the `auto` preset from the number of bytes in the corpus."""
    fit_to_corpus: Callable[[Any, int], Any] = lambda recipe, pairs: recipe
    """The function that adapts a preset's recipe to the number of pairs in the corpus."""
    uses_bases: bool = False
    """Whether the models of a focused map continue from base models."""
    gpu_share: Callable[[Any], float] = lambda recipe: 1.0
    """The function that gives the share of a GPU that a model of a recipe needs."""

    @property
    def preset_names(self) -> list[str]:
        return [AUTO, *self.presets] if self.auto else list(self.presets)

    @property
    def example_recipe(self) -> Any:
        """An arbitrary recipe of this backend. All of them have the same type and settings."""
        return next(iter(self.presets.values()))()

    def preset_recipe(self, preset: str, text_bytes: int) -> Any:
        """Return the recipe of `preset`. Only `auto` depends on the size of the text."""
        return self.auto(text_bytes) if self.auto and preset == AUTO else self.presets[preset]()


def _build_native(recipe: Any) -> Backend:
    from memcart.models.native.backend import NativeBackend

    return NativeBackend(recipe)


def _build_fairseq(recipe: Any) -> Backend:
    from memcart.models.fairseq.backend import FairseqBackend

    return FairseqBackend(recipe)


def _build_pretrained(name: str, recipe: Any) -> Backend:
    require_extra()
    from memcart.models.pretrained.backend import PretrainedBackend

    return PretrainedBackend(name, recipe)


BACKENDS = {
    "native": BackendKind(
        native.PRESETS, _build_native, auto=auto, uses_bases=True, gpu_share=native.choose_gpu_share
    ),
    "fairseq": BackendKind(fairseq.PRESETS, _build_fairseq, auto=fairseq.auto),
}


def find_backend(name: str) -> BackendKind:
    """Look up a name in `BACKENDS`, a pretrained `hf:NAME`, or a user's `MODULE:CLASS`."""
    if name in BACKENDS:
        return BACKENDS[name]
    if name.startswith("hf:"):
        build = partial(_build_pretrained, name.removeprefix("hf:"))
        return BackendKind(
            pretrained.PRESETS, build, "full", fit_to_corpus=pretrained.fit_to_corpus
        )
    presets = {"default": _make_recipe_class(_import_backend_class(name))}
    return BackendKind(presets, lambda recipe: recipe.trainer, "default")


def _import_backend_class(name: str) -> type:
    """Import and validate the backend class that `MODULE:CLASS` names.

    The current folder is searched for the module too, as it is by Ray's workers.
    """
    module, _, attribute = name.partition(":")
    require(
        all(part.isidentifier() for part in (*module.split("."), attribute))
        and not module.endswith(".py"),
        f"--backend {name} must have the form MODULE:CLASS, such as trainers.marian:Marian for "
        "the class Marian in trainers/marian.py.",
    )
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        backend_class = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise InputError(f"--backend {name}: {type(error).__name__}: {error}.") from error
    require(
        isinstance(backend_class, type)
        and Backend in backend_class.__mro__
        and is_dataclass(backend_class),
        f"--backend {name} must be a dataclass that inherits from memcart.backend.Backend.",
    )
    try:
        backend_class()
    except TypeError as error:
        raise InputError(
            f"--backend {name} must implement all of the protocol's methods, and have a default "
            f"for each of its fields: {error}."
        ) from None
    return backend_class  # type: ignore[no-any-return]


def _make_recipe_class(backend: type) -> type:
    """Create a recipe class in which the fields of `backend` are the settings `trainer.NAME`."""
    return make_dataclass("Recipe", [("trainer", backend, field(default_factory=backend))])


def count_gpus() -> int:
    """Return the number of GPUs on this machine that the installed torch can use."""
    # Importing torch takes seconds, and without a driver there is nothing for it to find.
    if not any(map(os.path.exists, _GPU_DRIVERS)):
        return 0
    import torch

    return torch.cuda.device_count()


def find_smallest_gpu_share() -> float:
    """Return the smallest share of this machine's GPUs that leaves a process enough memory."""
    if not (gpus := count_gpus()):
        return 0.0
    import torch

    memory = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpus))
    return 1 / max(1, int(memory / _BYTES_PER_GPU_PROCESS))
