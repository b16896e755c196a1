"""Checks that memcart replaces only files that it wrote, unless --overwrite is given."""

import os
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path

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
            f"{file} is in the way, and it does not seem to belong to these results. "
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


def _is_in_ray_job() -> bool:
    """Return whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def dies_with_job(path: str) -> bool:
    """Return whether `path` is in a Ray job's working directory, which is lost after the job."""
    if not _is_in_ray_job() or "://" in path.removeprefix("file://"):
        return False
    local = Path(path.removeprefix("file://")).expanduser()
    return not local.is_absolute() or "runtime_resources" in local.resolve().parts


def find_output_folder(out: str) -> Location:
    """Return the folder for `--out`, refusing a file or a path that is lost with a Ray job."""
    require(
        not dies_with_job(out),
        f"--out {out} would be lost with the job's working directory. "
        "Give an absolute path that all nodes share, or a URI.",
    )
    folder = Location.of(out)
    require(not (folder.local and folder.local.is_file()), f"--out {out} is a file, not a folder.")
    return folder


def require_empty(folder: Location) -> None:
    """Refuse a folder with files, for results that have many files with generic names."""
    is_empty = all(name.startswith(".") for name in folder.names())
    require(is_empty, f"{folder} holds other files. Choose a new --out.")


def may_be_figure(file: Location) -> bool:
    """Return whether a PNG file is a figure of a map, or is too damaged to tell."""
    return is_signed_figure(file) or not is_intact_png(file)


def is_intact_png(file: Location) -> bool:
    """Return whether a PNG file is readable, and the CRC of each of its chunks matches."""
    from PIL import Image

    try:
        with file.open() as opened:
            Image.open(BytesIO(opened.read())).verify()
    except (OSError, SyntaxError):
        return False
    return True
