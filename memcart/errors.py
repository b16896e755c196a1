"""Exceptions that memcart reports as one message instead of a traceback."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from memcart.uris import hide_credentials

_NO_SPACE = os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)


class InputError(ValueError):
    """An error in the corpus, the settings or the output folder. The command exits with 2."""

    def __init__(self, message: str) -> None:
        super().__init__(hide_credentials(message))  # The message may quote any argument.


class RunError(RuntimeError):
    """A run could not finish. Its finished work is kept, and the command exits with 1."""


class DivergedError(RunError):
    """A model's loss or scores stopped being finite numbers."""


class DamagedError(InputError):
    """A stored file does not agree with its checksum, or cannot be parsed."""


class DiskFullError(RunError, OSError):
    """A folder has no space left. A retry would not help, so the command stops."""


@contextmanager
def naming_full_folder(folder: object = None) -> Iterator[None]:
    """Raise a `DiskFullError` that names the full folder if the block runs out of disk space.

    Without `folder`, the message names the folder of the file in the original error, or else the
    temporary folder.
    """
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, DiskFullError) and not _is_for_lack_of_space(cause):
            cause = cause.__context__
        if cause is None:
            raise
        if isinstance(cause, DiskFullError):
            raise DiskFullError(str(cause)) from None
        if folder is None and isinstance(file := getattr(cause, "filename", None), str):
            folder = Path(file).parent
        if folder is None:
            folder = f"the temporary folder {tempfile.gettempdir()}, which TMPDIR sets"
        raise DiskFullError(
            f"There is no space left in {folder}. Free some, and run the same command again."
        ) from None


def _is_for_lack_of_space(error: BaseException) -> bool:
    """Tell whether an error reports a full disk or an exceeded quota.

    The check uses the message, because libraries drop the errno. It skips memcart's errors, whose
    messages may quote text from the corpus.
    """
    is_ours = isinstance(error, InputError | RunError)
    return not is_ours and any(text in str(error) for text in _NO_SPACE)


def require(condition: bool, message: str) -> None:
    """Raise `InputError` with `message` unless `condition` is true."""
    if not condition:
        raise InputError(message)
