"""Access to the bytes and text of local files, URIs, pipes and archives, compressed or not."""

import bz2
import codecs
import glob
import gzip
import io
import json
import lzma
import os
import re
import shlex
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, Self, TextIO

import pyarrow as pa

from memcart.corpus.settings import CorpusSettings, is_encoding
from memcart.errors import InputError, require
from memcart.formatting import printable
from memcart.storage.location import Location

BLOCK = 1 << 20
MOST_CHARACTERS = 10_000_000
"""The maximum length of a line, a row or an XML unit."""
MOST_IN_MEMORY = 300_000_000
"""The maximum length of a PO file or a JSON document, which are parsed in one piece."""
MOST_NESTING = 100
BOM = "\ufeff"

_UNICODE_ENCODINGS = "utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\(\xb5/\xfd|[P-_]\*M\x18": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_DAMAGE = (
    EOFError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_ZIP_START, _TAR_START = b"PK\x03\x04", re.compile(rb"(?s).{257}ustar[ \0]")
_COMPRESSED = re.compile(r"\.(gz|gzip|xz|bz2|zst|zstd)$", re.IGNORECASE)
_IGNORED_MEMBERS = re.compile(
    r"(^|/)(__MACOSX/|\.(?!/)|README|LICEN[SC]E|_about)|/$|\.(ids|scores)$|\.\w+-\w+\.xml$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CorpusFile:
    """A file, pipe or member of a zip or tar archive that can be read repeatedly."""

    address: str
    """The path or URI as the user wrote it.

    Links are not resolved, because that could change the file's name and would break a pipe.
    """
    member: str | None = None
    copy: IO[bytes] | None = field(default=None, compare=False)
    """The temporary file with a pipe's content, since a pipe can be read only once."""
    is_in_tar: bool = False

    @classmethod
    def at(cls, address: str) -> Self:
        """Return the file or pipe at `address`, where `-` is standard input. Refuse a folder."""
        if address == "-":
            return cls("standard input", copy=copy_to_temporary_file(sys.stdin.buffer))
        path = _local_path(address)
        if path is None or path.is_file() or not path.exists():
            return cls(address)
        if path.is_dir():
            files = "*.arrow" if (path / "dataset_info.json").exists() else "*"
            raise InputError(f"{address} is a folder. Give its files, as in '{address}/{files}'.")
        with path.open("rb") as pipe:
            return cls(address, copy=copy_to_temporary_file(pipe))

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

    def list_members(self) -> list[Self]:
        """Return the members of an archive that may hold a corpus, or else this file alone."""
        is_tar = bool(_TAR_START.match(self.head))
        if self.member or not (is_tar or self.head.startswith(_ZIP_START)):
            return [self]
        names = sorted(self._list_tar() if is_tar else self._list_zip())
        # A workbook is a zip archive too, but is read as one file.
        if "[Content_Types].xml" in names or "mimetype" in names:
            return [self]
        names = [name for name in names if not _IGNORED_MEMBERS.search(name)]
        require(bool(names), f"{self}: the archive contains no corpus files.")
        return [replace(self, member=name, is_in_tar=is_tar) for name in names]

    def _list_zip(self) -> list[str]:
        with self.open() as file, zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
        is_encrypted = any(entry.flag_bits & 1 for entry in entries)
        require(not is_encrypted, f"{self}: the archive has a password. Extract it first.")
        return [entry.filename for entry in entries]

    def _list_tar(self) -> set[str]:
        with self.open() as file, tarfile.open(fileobj=file, mode="r|") as archive:
            return {entry.name for entry in archive if entry.isfile()}

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content, and report read errors in the block as `InputError`."""
        is_compressed = False
        try:
            with ExitStack() as stack:
                file: Any = stack.enter_context(self._open_stored(stack))
                for magic, decompressor in _DECOMPRESSORS.items():
                    if is_compressed := bool(re.match(magic, file.peek(10))):
                        file = stack.enter_context(decompressor(file))
                        break
                yield file
        except FileNotFoundError:
            raise InputError(f"{self}: there is no such file.") from None
        except (OSError, NotImplementedError, *_DAMAGE) as error:
            if is_compressed or isinstance(error, _DAMAGE):
                raise InputError(
                    f"{self}: the archive is cut short or damaged ({error})."
                ) from None
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"{self}: it cannot be read ({cause}).") from None

    def _open_stored(self, stack: ExitStack) -> Any:
        """Open the bytes as they are stored, and leave it to `stack` to close any archive."""
        if self.is_in_tar:
            file = stack.enter_context(replace(self, member=None, is_in_tar=False).open())
            file = file if file.seekable() else stack.enter_context(copy_to_temporary_file(file))
            tar = stack.enter_context(tarfile.TarFile(fileobj=file))
            return tar.extractfile(next(e for e in tar if e.name == self.member and e.isfile()))
        file = io.BufferedReader(self._open_raw(), BLOCK)
        if not self.member:
            return file
        return stack.enter_context(zipfile.ZipFile(stack.enter_context(file))).open(self.member)

    def _open_raw(self) -> Any:
        path = Path(self.copy.name) if self.copy else _local_path(self.address)
        return path.open("rb", buffering=0) if path else Location.of(self.address).open()


def copy_to_temporary_file(stream: IO[bytes]) -> IO[bytes]:
    """Copy a stream to a file that is deleted when it is closed or no longer referenced."""
    copy = tempfile.NamedTemporaryFile(prefix="memcart-")  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy


def expand_wildcards(pattern: str) -> list[str]:
    """Return the files that match a wildcard pattern, in natural sort order.

    A URI can have wildcards only in its last component. An existing path, or a pattern without
    wildcards, is returned unchanged, except that a folder saved by `datasets` gives its files.
    """
    path = _local_path(pattern)
    if path and (saved := _list_saved_dataset(path)):
        return saved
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
    return sorted(found, key=_natural_sort_key)


def _list_saved_dataset(folder: Path) -> list[str]:
    """Return the Arrow files that `save_to_disk` wrote into a folder, or none for another path."""
    splits_file, state_file = folder / "dataset_dict.json", folder / "state.json"
    try:
        if splits_file.is_file():
            splits = json.loads(splits_file.read_bytes())["splits"]
            example = folder / ("train" if "train" in splits else splits[0])
            require(
                len(splits) == 1,
                f"{folder} is a saved DatasetDict with the splits {', '.join(splits)}. Give the "
                f"folder of one, as in {shlex.quote(str(example))}.",
            )
            return _list_saved_dataset(example)
        if state_file.is_file() and (folder / "dataset_info.json").is_file():
            files = json.loads(state_file.read_bytes())["_data_files"]
            return [str(folder / file["filename"]) for file in files]
    except (OSError, json.JSONDecodeError, UnicodeError, LookupError, TypeError) as error:
        raise InputError(f"{folder}: the saved dataset cannot be read ({error!r}).") from None
    return []


def _natural_sort_key(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _local_path(address: str) -> Path | None:
    if "://" in address:
        return Location.of(address).local
    return Path(os.path.expanduser(address))  # noqa: PTH111 (Path's can raise)


@dataclass(frozen=True)
class Text:
    """A corpus file together with its encoding."""

    file: CorpusFile
    encoding: str
    errors: str = "strict"

    @classmethod
    def of(cls, file: CorpusFile, settings: CorpusSettings, declaration: str = "") -> Self:
        """Take the encoding from a byte-order mark, --encoding or the file's declaration.

        The default is UTF-8. `declaration` is a regular expression that captures a declared name.
        """
        errors = "replace" if settings.replace_bad_bytes else "strict"
        if marked := _encoding_from_bom(file.head):
            return cls(file, marked, errors)
        name = settings.encoding or _encoding_from_declaration(file, declaration)
        _refuse_wrong_encoding(file, name, is_given=bool(settings.encoding))
        # Python's `utf-16` needs a byte-order mark. Without one, use the byte order of Windows.
        return cls(file, "utf-16-le" if codecs.lookup(name).name == "utf-16" else name, errors)

    @classmethod
    def peek(cls, file: CorpusFile, settings: CorpusSettings) -> str:
        """Decode the start of a file whose format, and hence declaration, is not yet known."""
        return cls(file, _encoding_from_bom(file.head) or settings.encoding or "utf-8").head

    @property
    def head(self) -> str:
        """Return the start of the text, with invalid bytes replaced."""
        return self.file.head.decode(self.encoding, "replace").lstrip(BOM)

    def chunks(self, size: int = BLOCK) -> Iterator[str]:
        """Yield the text in pieces of `size` characters."""
        try:
            with self._open() as stream:
                yield from iter(partial(stream.read, size), "")
        except UnicodeDecodeError:
            deque(
                self.lines(allow_long=True), maxlen=0
            )  # This raises an error that names the line.
            raise

    def lines(self, allow_long: bool = False) -> Iterator[str]:
        """Yield the lines without their endings or byte-order marks.

        A line over the limit is refused. With `allow_long`, it is yielded in pieces instead.
        """
        number = 1
        try:
            with self._open() as stream:
                while line := stream.readline(MOST_CHARACTERS + 1):
                    if len(line) > MOST_CHARACTERS and not allow_long:
                        require_short(len(line), f"{self.file}, line {number}", "line")
                    text = line.rstrip("\r\n").lstrip(BOM)
                    if text or line[-1] == "\n":
                        yield text
                    number += line[-1] == "\n"
        except UnicodeDecodeError as error:
            raise self._bad_byte_error(error, number) from None

    def require_fits_in_memory(self, advice: str) -> None:
        """Refuse a file that is too large to be parsed in one piece."""
        require(
            all(size <= MOST_IN_MEMORY for size in accumulate(map(len, self.chunks()))),
            f"{self.file} is longer than the limit of {MOST_IN_MEMORY:,} characters. {advice}",
        )

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        # A stray CR must not end a line, or it would shift one side of a corpus against the other.
        newline = None if self._uses_cr else "\n"
        with self.file.open() as file:
            yield io.TextIOWrapper(file, self.encoding, self.errors, newline)

    @property
    def _uses_cr(self) -> bool:
        """Tell whether the lines end in CR alone, allowing for a final LF added by an editor."""
        head = self.head
        return "\n" not in head[:-1] and head.count("\r") > (2 if head.endswith("\n") else 0)

    def _bad_byte_error(self, error: UnicodeDecodeError, number: int) -> InputError:
        """Describe a decoding error in a block of bytes that starts within line `number`."""
        decoded = error.object[: error.start].decode(self.encoding, "ignore")
        before = decoded.split("\r" if self._uses_cr else "\n")
        where = f" after {printable(before[-1][-20:])!r}" if before[-1] else ""
        if "end of data" in error.reason or "truncated" in error.reason:
            where += ", where the file ends,"
        return InputError(
            f"{self.file}, line {number + len(before) - 1}: the byte "
            f"0x{error.object[error.start]:02X}{where} is not valid {self.encoding.upper()}. Give "
            "the file's encoding, as in --encoding windows-1252. If the file is damaged, add --set "
            "replace_bad_bytes=true."
        )


def lines_of(address: str, settings: CorpusSettings) -> Iterator[str]:
    return Text.of(CorpusFile.at(address), settings).lines()


def require_short(characters: int, where: str, what: str) -> None:
    """Refuse a line, row or other unit that is longer than `MOST_CHARACTERS`."""
    require(
        characters <= MOST_CHARACTERS,
        f"{where}: the {what} is longer than the limit of {MOST_CHARACTERS:,} characters.",
    )


def nesting_error(where: str) -> InputError:
    """Return the error for input that is nested deeper than `MOST_NESTING`."""
    return InputError(f"{where}: the nesting exceeds the limit of {MOST_NESTING} levels.")


def _encoding_from_bom(head: bytes) -> str | None:
    return next((name for name in _UNICODE_ENCODINGS if head.startswith(BOM.encode(name))), None)


def _encoding_from_declaration(file: CorpusFile, declaration: str) -> str:
    found = declaration and re.search(declaration, file.head.decode("latin-1"))
    name = found[1].lower() if found else "utf-8"
    # `charset` is a template's placeholder. A UTF-16 or UTF-32 declaration that can be read as
    # Latin-1 is out of date, because the file has since been saved in another encoding.
    if name == "charset" or name.startswith(("utf", "ucs")):
        return "utf-8"
    require(is_encoding(name), f"{file} declares the unknown encoding {name}. Add --encoding.")
    return name


def _refuse_wrong_encoding(file: CorpusFile, name: str, is_given: bool) -> None:
    """Refuse the two mistakes that would garble the text without causing a decoding error."""
    # In UTF-16 and UTF-32, every line feed has a zero byte next to it.
    require(
        is_given or b"\0" not in file.head or bool(re.search(rb"[^\0]\n(?!\0)", file.head)),
        f"{file}: this is binary data, not text. If it is UTF-16 without a byte-order mark, add "
        "--encoding utf-16-le or --encoding utf-16-be.",
    )
    if not codecs.lookup(name).name.startswith("utf"):
        as_utf8 = file.head.decode("utf-8", "replace")[:-1]  # The last character may be cut.
        require(
            as_utf8.isascii() or "\ufffd" in as_utf8,
            f"{file} is UTF-8, but --encoding {name} applies to all files and would garble it. "
            "Convert the other files to UTF-8, and leave out --encoding."
            if is_given
            else f"{file} declares the encoding {name}, but is UTF-8. Add --encoding utf-8.",
        )
