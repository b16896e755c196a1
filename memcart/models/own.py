"""Loading a user's custom backend, which is named as `MODULE:CLASS`."""

import importlib
import sys
from dataclasses import field, is_dataclass, make_dataclass
from pathlib import Path

from memcart.errors import InputError, require
from memcart.models.backend import Backend


def import_class(name: str) -> type:
    """Import and validate the backend class that `MODULE:CLASS` names.

    The current folder is searched for the module too, as it is by Ray's workers.
    """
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
            f"--backend {name} needs all of the protocol's methods, and a default for each of its "
            f"fields: {error}."
        ) from None
    return backend_class  # type: ignore[no-any-return]


def recipe_of(backend: type) -> type:
    """Create a recipe class in which the fields of `backend` are the settings `trainer.NAME`."""
    return make_dataclass("Recipe", [("trainer", backend, field(default_factory=backend))])
