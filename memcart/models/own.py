"""A backend of the user's own, named as `MODULE:CLASS`."""

import importlib
import sys
from dataclasses import field, is_dataclass, make_dataclass
from pathlib import Path

from memcart.errors import InputError, require
from memcart.models.backend import Backend


def import_class(name: str) -> type:
    """The module may lie in the current folder, as it does for Ray's workers."""
    module, _, attribute = name.partition(":")
    require(
        all(part.isidentifier() for part in (*module.split("."), attribute))
        and not module.endswith(".py"),
        f"--backend {name}: write MODULE:CLASS, as in trainers.marian:Marian for the class Marian "
        "in trainers/marian.py.",
    )
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise InputError(f"--backend {name}: {type(error).__name__}: {error}.") from error
    require(
        isinstance(found, type) and Backend in found.__mro__ and is_dataclass(found),
        f"--backend {name} must be a dataclass that inherits from memcart.backend.Backend.",
    )
    try:
        found()
    except TypeError as error:
        raise InputError(
            f"--backend {name} needs all of the protocol's methods, and a default for each of its "
            f"fields: {error}."
        ) from None
    return found  # type: ignore[no-any-return]


def recipe_of(backend: type) -> type:
    """Its fields become the settings `trainer.NAME`."""
    return make_dataclass("Recipe", [("trainer", backend, field(default_factory=backend))])
