"""The backends by name. Looking one up imports no trainer of memcart's; building one does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from memcart.models import recipe as native
from memcart.models.backend import Backend
from memcart.models.fairseq import recipe as fairseq
from memcart.models.own import import_class, recipe_of
from memcart.models.pretrained import recipe as pretrained
from memcart.models.pretrained import require_extra


@dataclass(frozen=True)
class BackendKind:
    presets: Mapping[str, Callable[[], Any]]
    """Each returns a recipe: a dataclass of sections, which are dataclasses of settings."""
    build: Callable[[Any], Backend]
    default_preset: str | None = None
    """Without one, the corpus and the machine decide."""


def _native(recipe: Any) -> Backend:
    from memcart.models.native.backend import NativeBackend

    return NativeBackend(recipe)


def _fairseq(recipe: Any) -> Backend:
    from memcart.models.fairseq.backend import FairseqBackend

    return FairseqBackend(recipe)


def _pretrained(name: str, recipe: Any) -> Backend:
    require_extra()
    from memcart.models.pretrained.backend import PretrainedBackend

    return PretrainedBackend(name, recipe)


BACKENDS = {
    "native": BackendKind(native.PRESETS, _native),
    "fairseq": BackendKind(fairseq.PRESETS, _fairseq),
}


def find_backend(name: str) -> BackendKind:
    """One of `BACKENDS`, `hf:NAME`, or the user's own `MODULE:CLASS`."""
    if name in BACKENDS:
        return BACKENDS[name]
    if name.startswith("hf:"):
        model = name.removeprefix("hf:")
        return BackendKind(pretrained.PRESETS, partial(_pretrained, model), "full")
    presets = {"default": recipe_of(import_class(name))}
    return BackendKind(presets, lambda recipe: recipe.trainer, "default")


def count_gpus() -> int:
    """The GPUs of this machine that the installed torch can use."""
    import torch

    return torch.cuda.device_count()
