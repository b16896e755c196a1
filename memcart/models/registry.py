"""The backends by name. Looking one up imports no trainer; building one does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from memcart.models.backend import Backend
from memcart.models.native.recipe import PRESETS


@dataclass(frozen=True)
class BackendKind:
    presets: Mapping[str, Callable[[], Any]]
    """Each returns a recipe: a dataclass of sections, which are dataclasses of settings."""
    build: Callable[[Any], Backend]


def _native(recipe: Any) -> Backend:
    from memcart.models.native.backend import NativeBackend

    return NativeBackend(recipe)


BACKENDS = {"native": BackendKind(PRESETS, _native)}


def count_gpus() -> int:
    """The GPUs of this machine that the installed torch can use."""
    import torch

    return torch.cuda.device_count()
