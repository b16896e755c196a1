"""The rule for all outputs: memcart replaces only its own files, unless --overwrite is given."""

from collections.abc import Callable, Iterable

from memcart.errors import InputError, require
from memcart.storage.location import Location

_SIGNATURE = "|version:"


def require_writable(file: Location, overwrite: bool) -> None:
    """Check a file that the user has named as an output."""
    try:
        require(not (file.local and file.local.is_dir()), f"{file} is a folder. Name a file.")
        require(overwrite or not file.exists(), f"{file} exists. Add --overwrite to replace it.")
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror or error}") from None


def require_replaceable(
    files: Iterable[Location], is_from_memcart: Callable[[Location], bool] = lambda _: False
) -> None:
    """Check files whose names memcart has chosen. Each must be missing, or be memcart's own."""
    for file in files:
        require(
            not file.exists() or is_from_memcart(file),
            f"{file} is in the way, and nothing shows that it belongs to these results. "
            "Move it, or delete it if you do not need it.",
        )


def is_signed_figure(file: Location) -> bool:
    """Tell whether a PNG or PDF file has a map's signature in its metadata."""
    return contains(file, _SIGNATURE.encode("ascii"), _SIGNATURE.encode("utf-16-be"))


def contains(file: Location, *marks: bytes, within: int | None = None) -> bool:
    """Tell whether a file, or its first bytes, has one of the marks. It may be damaged."""
    if file.size() is None:
        return False
    with file.open() as opened:
        content = opened.read(within)
    return any(mark in content for mark in marks)
