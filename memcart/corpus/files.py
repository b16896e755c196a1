"""A corpus file: on this machine, at a URI, or in a zip archive at either."""

import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

from memcart.errors import InputError
from memcart.storage.location import Location

BLOCK = 1 << 22


@dataclass(frozen=True)
class CorpusFile:
    address: str
    """As the user wrote it: resolving a link could change its name, and would break a pipe."""
    member: str | None = None
    replaces_bad_bytes: bool = False

    def __str__(self) -> str:
        return f"{self.address}/{self.member}" if self.member else self.address

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def is_pipe(self) -> bool:
        path = self._path
        return path is not None and path.exists() and not path.is_file()

    def members(self) -> list[Self]:
        with self.open() as file, zipfile.ZipFile(file) as archive:
            return [replace(self, member=name) for name in archive.namelist()]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """For streaming. Whatever goes wrong with it inside the block is the input's fault."""
        try:
            with self._open() as file:
                if self.member is None:
                    yield file
                    return
                with zipfile.ZipFile(file) as archive, archive.open(self.member) as member:
                    yield io.BufferedReader(member, BLOCK)  # type: ignore[type-var]
        except FileNotFoundError:
            raise InputError(f"{self}: there is no such file.") from None
        except zipfile.BadZipFile as error:
            raise InputError(f"{self}: the archive is cut short or damaged ({error}).") from None
        except OSError as error:
            raise InputError(f"{self}: it cannot be read ({error.strerror or error}).") from None

    @property
    def _path(self) -> Path | None:
        if "://" in self.address:
            return Location.of(self.address).local
        return Path(os.path.expanduser(self.address))  # noqa: PTH111 (Path's can raise)

    def _open(self) -> IO[bytes]:
        if self._path:
            return self._path.open("rb", buffering=BLOCK)
        return io.BufferedReader(Location.of(self.address).open(), BLOCK)
