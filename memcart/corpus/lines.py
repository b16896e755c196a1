"""The lines of a UTF-8 file, compressed or not."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Generator
from typing import Any

from memcart.corpus.files import BLOCK, CorpusFile
from memcart.errors import InputError, require

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh\d1AY&SY": bz2.open,
}


def read_lines(path: CorpusFile) -> Generator[str, None, None]:
    """Stream the lines, without their endings or byte-order marks.

    Only a line feed ends a line, so that no stray character can shift one side of a corpus
    against the other. The exception is a file that has carriage returns and no line feed.
    """
    number = 0
    with path.open() as file:
        try:
            for number, line in enumerate(_as_text(file, path), 1):
                if not line.isascii():
                    _require_decoded(line, path, number)
                yield line.rstrip("\r\n").removeprefix("\ufeff")
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
            raise InputError(
                f"{path}, after line {number}: the archive is cut short or damaged ({error})."
            ) from None


def _as_text(file: Any, path: CorpusFile) -> io.TextIOWrapper:
    for magic, decompressor in _DECOMPRESSORS.items():
        if re.match(magic, file.peek(10)):
            file = io.BufferedReader(decompressor(file), BLOCK)
            break
    start = file.peek(BLOCK)
    require(
        not start.startswith((b"PK\x03\x04", b"\x28\xb5\x2f\xfd")),
        f"{path}: this is a zip or zstd archive. Unpack it, or use gzip, xz or bzip2.",
    )
    require(
        not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        and start[:200].count(0) * 4 <= len(start[:200]),
        f"{path}, line 1: this is UTF-16 or binary data, not UTF-8 text. Save it as UTF-8.",
    )
    newline = "\r" if b"\r" in start and b"\n" not in start else "\n"
    errors = "replace" if path.replaces_bad_bytes else "surrogateescape"
    return io.TextIOWrapper(file, "utf-8", errors, newline)


def _require_decoded(line: str, path: CorpusFile, number: int) -> None:
    try:
        line.encode()
    except UnicodeEncodeError as error:
        byte = ord(line[error.start]) - 0xDC00
        raise InputError(
            f"{path}, line {number}: the byte 0x{byte:02X} at character {error.start + 1} "
            "cannot be decoded as UTF-8. Convert the file to UTF-8, for example with iconv."
        ) from None
