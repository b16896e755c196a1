"""Access to corpus files: local files, URIs, pipes and zip members, compressed or not."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa

from memcart.corpus.pipe import Pipe, Replay
from memcart.errors import InputError, require
from memcart.storage.location import Location

BLOCK = 1 << 20

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\(\xb5/\xfd|[P-_]\*M\x18": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_DAMAGE = EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, zipfile.BadZipFile
_COMPRESSED = re.compile(r"\.(gz|gzip|xz|bz2|zst|zstd)$", re.IGNORECASE)
_NOT_TEXT_OF_A_CORPUS = re.compile(
    r"(^|/)(__MACOSX/|\.|README|LICEN[SC]E|_about)|/$|\.(ids|scores)$|\.\w+-\w+\.xml$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CorpusFile:
    """A file, pipe or member of a zip archive that can be read repeatedly."""

    address: str
    """The path or URI as the user wrote it.

    Links are not resolved, because that could change the file's name and would break a pipe.
    """
    member: str | None = None
    pipe: Pipe | None = field(default=None, compare=False)

    @classmethod
    def at(cls, address: str) -> Self:
        """Return the file or pipe at `address`, where `-` is standard input. Refuse a folder."""
        if address == "-":
            return cls("standard input", pipe=Pipe(sys.stdin.buffer))
        path = _local(address)
        if path is None or path.is_file() or not path.exists():
            return cls(address)
        if path.is_dir():
            files = "*.arrow" if (path / "dataset_info.json").exists() else "*"
            raise InputError(f"{address} is a folder. Name its files, as in '{address}/{files}'.")
        return cls(address, pipe=Pipe(path.open("rb", buffering=0)))

    def __str__(self) -> str:
        return f"{self.address}/{self.member}" if self.member else self.address

    @property
    def name(self) -> str:
        """Return the file's name without its folder or compression suffix."""
        return _COMPRESSED.sub("", str(self).rpartition("/")[2])

    @property
    def suffix(self) -> str:
        return self.name.rpartition(".")[2].lower() if "." in self.name else ""

    @cached_property
    def head(self) -> bytes:
        """Return the first block of the decompressed content."""
        with self.open() as file:
            return file.read(BLOCK)

    def unpacked(self) -> list[Self]:
        """Return the members of a zip archive that may hold a corpus, or else this file alone."""
        if not self.head.startswith(b"PK\x03\x04") or self.member:
            return [self]
        with self.open() as file, zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
        require(not any(e.flag_bits & 1 for e in entries), f"{self}: it has a password. Unpack it.")
        names = sorted(entry.filename for entry in entries)
        # A workbook is a zip archive too, but is read as one file.
        if "[Content_Types].xml" in names or "mimetype" in names:
            return [self]
        members = [replace(self, member=n) for n in names if not _NOT_TEXT_OF_A_CORPUS.search(n)]
        require(bool(members), f"{self}: the archive holds no corpus.")
        return members

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content, and report read errors in the block as `InputError`."""
        is_packed = False
        try:
            with ExitStack() as stack:
                file: Any = stack.enter_context(io.BufferedReader(self._raw(), BLOCK))
                if self.member:
                    archive = stack.enter_context(zipfile.ZipFile(file))
                    file = stack.enter_context(archive.open(self.member))
                for magic, decompressor in _DECOMPRESSORS.items():
                    if is_packed := bool(re.match(magic, file.peek(10))):
                        file = stack.enter_context(decompressor(file))
                        break
                yield file
        except FileNotFoundError:
            raise InputError(f"{self}: there is no such file.") from None
        except (OSError, NotImplementedError, *_DAMAGE) as error:
            if is_packed or isinstance(error, _DAMAGE):
                raise InputError(
                    f"{self}: the archive is cut short or damaged ({error})."
                ) from None
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"{self}: it cannot be read ({cause}).") from None

    def _raw(self) -> Any:
        if self.pipe:
            return Replay(self.pipe)
        path = _local(self.address)
        return path.open("rb", buffering=0) if path else Location.of(self.address).open()


def matches(pattern: str) -> list[str]:
    """Return the files that match a wildcard pattern, in natural sort order.

    A URI can have wildcards only in its last component. An existing path, or a pattern without
    wildcards, is returned unchanged.
    """
    path = _local(pattern)
    if not re.search(r"[*?[]", pattern) or (path and path.exists()):
        return [pattern]
    if path:
        found = glob.glob(str(path), recursive=True)  # noqa: PTH207 (it may be absolute)
        found = [name for name in found if Path(name).is_file()]
    else:
        location = Location.of(pattern)
        try:
            names = location.parent.names()
        except OSError as error:
            raise InputError(f"{pattern}: it cannot be read ({error}).") from None
        found = [str(location.parent / name) for name in names if fnmatchcase(name, location.name)]
    require(bool(found), f"{pattern}: there is no such file.")
    return sorted(found, key=_with_numbers_in_order)


def _with_numbers_in_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _local(address: str) -> Path | None:
    if "://" in address:
        return Location.of(address).local
    return Path(os.path.expanduser(address))  # noqa: PTH111 (Path's can raise)
