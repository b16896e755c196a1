"""Reading a fairseq checkpoint without running anything that is pickled in it."""

import zipfile
from pathlib import Path
from typing import Any

import torch
from torch._weights_only_unpickler import get_globals_in_pkl

from memcart.errors import InputError

_PICKLES_IN_OLD_FORMAT = 4
"""The number of pickles at the start of a file that was saved before torch 1.6.

They hold a magic number, a version, information about the system, and the checkpoint.
"""


class _Inert:
    """A placeholder for every class or function that a pickle names. It only stores its input."""

    def __init__(self, *arguments: object) -> None:
        # An enum is pickled as a call with its value as the only argument.
        self.state: Any = arguments[0] if len(arguments) == 1 else None

    def __setstate__(self, state: object) -> None:
        self.state = state


def read_checkpoint(file: Path) -> Any:
    """Load a checkpoint without running its code.

    Objects that are neither tensors nor plain values become placeholders, which `contents` unwraps.
    """
    try:
        with torch.serialization.safe_globals([(_Inert, name) for name in _named_in(file)]):
            return torch.load(file, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{file}: it cannot be read ({error.strerror}).") from None
    except Exception as error:  # A file that is not a checkpoint can raise any error in a parser.
        raise InputError(
            f"{file} is damaged, or is no checkpoint that can be read without running code."
        ) from error


def contents(value: Any) -> Any:
    """Unwrap a placeholder into the attributes of a Namespace or the value of an OmegaConf node."""
    while isinstance(value, _Inert):
        value = getattr(value, "state", None)
        if isinstance(value, dict):
            value = value.get("_content", value.get("_val", value))
    return value


def _named_in(file: Path) -> set[str]:
    """Return the names of the classes and functions in `file` that need a placeholder."""
    if zipfile.is_zipfile(file):
        return set(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    with file.open("rb") as opened:
        return {name for _ in range(_PICKLES_IN_OLD_FORMAT) for name in get_globals_in_pkl(opened)}
