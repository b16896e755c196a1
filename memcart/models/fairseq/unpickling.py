"""Reading a fairseq checkpoint without running anything that is pickled in it."""

import zipfile
from pathlib import Path
from typing import Any

import torch
from torch._weights_only_unpickler import get_globals_in_pkl

from memcart.errors import InputError

_PICKLES_IN_OLD_FORMAT = 4
"""Before torch 1.6: a magic number, a version, facts about the system, and the checkpoint."""


class _Inert:
    """Stands in for every class or function that a pickle names. It only keeps what it is given."""

    def __init__(self, *arguments: object) -> None:
        self.state: Any = arguments[0] if len(arguments) == 1 else None  # As for an enum.

    def __setstate__(self, state: object) -> None:
        self.state = state


def read_checkpoint(file: Path) -> Any:
    """Pass whatever is neither a tensor nor a plain value through `contents`."""
    try:
        with torch.serialization.safe_globals([(_Inert, name) for name in _named_in(file)]):
            return torch.load(file, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{file}: it cannot be read ({error.strerror}).") from None
    except Exception as error:  # Whatever a file that is no checkpoint sets off in a parser.
        raise InputError(
            f"{file} is damaged, or is no checkpoint that can be read without running code."
        ) from error


def contents(value: Any) -> Any:
    """The attributes of a Namespace, or what a node of OmegaConf holds."""
    while isinstance(value, _Inert):
        value = getattr(value, "state", None)
        if isinstance(value, dict):
            value = value.get("_content", value.get("_val", value))
    return value


def _named_in(file: Path) -> set[str]:
    if zipfile.is_zipfile(file):
        return set(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    with file.open("rb") as opened:
        return {name for _ in range(_PICKLES_IN_OLD_FORMAT) for name in get_globals_in_pkl(opened)}
