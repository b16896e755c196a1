"""Checks that memcart replaces only files that it wrote, unless --overwrite is given."""

from collections.abc import Callable, Iterable

from memcart.errors import InputError, require
from memcart.storage.location import Location

_SIGNATURE = "|version:"


def require_writable(file: Location, overwrite: bool) -> None:
    """Refuse an output path from the user that is a folder, or exists without `overwrite`."""
    try:
        require(not (file.local and file.local.is_dir()), f"{file} is a folder. Name a file.")
        require(overwrite or not file.exists(), f"{file} exists. Add --overwrite to replace it.")
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror or error}") from None


def require_replaceable(
    files: Iterable[Location], is_from_memcart: Callable[[Location], bool] = lambda _: False
) -> None:
    """Refuse to replace any of these files unless memcart wrote it.

    This check is for outputs whose names memcart has chosen. A missing file passes.
    """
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
    """Tell whether a file, or its first `within` bytes, contains one of the byte strings.

    The file is not parsed, so this also works if it is damaged.
    """
    if file.size() is None:
        return False
    with file.open() as opened:
        content = opened.read(within)
    return any(mark in content for mark in marks)
