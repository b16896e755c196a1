"""The registry of backends by name.

Looking a backend up does not import any of memcart's trainers. Building one does.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from memcart.models import recipe as native
from memcart.models.auto import AUTO, auto
from memcart.models.backend import Backend
from memcart.models.fairseq import recipe as fairseq
from memcart.models.own import import_class, recipe_of
from memcart.models.pretrained import recipe as pretrained
from memcart.models.pretrained import require_extra


@dataclass(frozen=True)
class BackendKind:
    """A registry entry, which holds a backend's presets and builds the backend from a recipe."""

    presets: Mapping[str, Callable[[], Any]]
    """The functions that return each preset's recipe, a dataclass of dataclasses of settings."""
    build: Callable[[Any], Backend]
    default_preset: str = AUTO
    auto: Callable[[int], Any] | None = None
    """The function that derives the `auto` preset from the number of bytes in the corpus."""
    uses_bases: bool = False
    """Whether the models of a focused map continue from base models."""

    @property
    def preset_names(self) -> list[str]:
        return [AUTO, *self.presets] if self.auto else list(self.presets)

    @property
    def example_recipe(self) -> Any:
        """An arbitrary recipe of this backend. All of them have the same type and settings."""
        return next(iter(self.presets.values()))()

    def preset_recipe(self, preset: str, text_bytes: int) -> Any:
        """Return the recipe of `preset`. Only `auto` depends on the corpus size, `text_bytes`."""
        return self.auto(text_bytes) if self.auto and preset == AUTO else self.presets[preset]()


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
    "native": BackendKind(native.PRESETS, _native, auto=auto, uses_bases=True),
    "fairseq": BackendKind(fairseq.PRESETS, _fairseq, auto=fairseq.auto),
}


def find_backend(name: str) -> BackendKind:
    """Look up a name in `BACKENDS`, a pretrained `hf:NAME`, or a user's `MODULE:CLASS`."""
    if name in BACKENDS:
        return BACKENDS[name]
    if name.startswith("hf:"):
        model = name.removeprefix("hf:")
        return BackendKind(pretrained.PRESETS, partial(_pretrained, model), "full")
    presets = {"default": recipe_of(import_class(name))}
    return BackendKind(presets, lambda recipe: recipe.trainer, "default")


def count_gpus() -> int:
    """Return the number of GPUs on this machine that the installed torch can use."""
    import torch

    return torch.cuda.device_count()
