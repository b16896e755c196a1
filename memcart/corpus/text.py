"""Decoding of a file's bytes into text and lines."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from memcart.corpus.files import BLOCK, CorpusFile
from memcart.corpus.settings import CorpusSettings, is_encoding
from memcart.errors import InputError, require
from memcart.formatting import printable

MOST_CHARACTERS = 10_000_000
"""The maximum length of a line, a row, a JSON value or an XML unit."""
MOST_NESTING = 100
BOM = "\ufeff"

_WIDE = "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"


@dataclass(frozen=True)
class Text:
    """A corpus file together with its encoding."""

    file: CorpusFile
    encoding: str
    errors: str = "strict"

    @classmethod
    def of(cls, file: CorpusFile, settings: CorpusSettings, declaration: str = "") -> Self:
        """Determine a file's encoding from its bytes, the settings or its declaration.

        `declaration` is a regular expression that captures the encoding which the file declares.
        """
        errors = "replace" if settings.replace_bad_bytes else "strict"
        if evident := _evident_encoding(file.head):
            return cls(file, evident, errors)
        require(
            bool(settings.encoding)
            or file.head[:4096].count(0) * 4 <= max(16, len(file.head[:4096])),
            f"{file}: this is binary data, not text. If it is UTF-16, add --encoding utf-16-le.",
        )
        name = settings.encoding or _declared(file, declaration)
        # Prefer UTF-8 if the file decodes as such: --encoding applies to all files at once, a
        # declaration may be out of date, and text in another encoding is rarely valid UTF-8.
        if name == "utf-8" or cls(file, "utf-8")._is_sure():
            return cls(file, "utf-8", errors)
        return cls(file, "utf-16-le" if codecs.lookup(name).name == "utf-16" else name, errors)

    @classmethod
    def glimpse(cls, file: CorpusFile, settings: CorpusSettings) -> str:
        """Decode the start of a file, without the full pass that `of` may need for the encoding."""
        return cls(file, _evident_encoding(file.head) or settings.encoding or "utf-8").head

    @property
    def head(self) -> str:
        """Return the start of the text for format detection, with invalid bytes replaced."""
        return self.file.head.decode(self.encoding, "replace").lstrip(BOM)

    def chunks(self) -> Iterator[str]:
        """Yield the decoded text in chunks. If only CR ends its lines, convert CR to LF."""
        decoder, lines = codecs.getincrementaldecoder(self.encoding)(self.errors), 0
        ending = "\r" if _ends_lines_by_cr(self.head) else "\n"
        with self.file.open() as file:
            while True:
                block = file.read(BLOCK)
                try:
                    chunk = decoder.decode(block, final=not block).replace(ending, "\n")
                except UnicodeDecodeError as error:
                    raise self._undecodable(error, lines, ending) from None
                if not block:
                    return
                lines += chunk.count("\n")
                yield chunk

    def lines(self) -> Iterator[str]:
        """Yield the lines without their endings or byte-order marks.

        Only a line feed ends a line, so that no stray character can shift one side of a corpus
        against the other.
        """
        rest, count = "", 0
        for chunk in self.chunks():
            lines = (rest + chunk).split("\n")
            require_short(len(lines[0]), f"{self.file}, line {count + 1}", "line")
            rest, count = lines.pop(), count + len(lines)
            yield from (line.rstrip("\r").lstrip(BOM) for line in lines)
        if last := rest.rstrip("\r").lstrip(BOM):
            yield last

    def _is_sure(self) -> bool:
        """Tell whether the whole file decodes and has non-ASCII text to confirm the encoding."""
        try:
            return sum(not chunk.isascii() for chunk in self.chunks()) > 0
        except InputError:
            return False

    def _undecodable(self, error: UnicodeDecodeError, lines: int, ending: str) -> InputError:
        before = error.object[: error.start].decode(self.encoding, "ignore").split(ending)
        where = f"after {printable(before[-1][-20:])!r}" if before[-1] else "at its start"
        if "end of data" in error.reason or "truncated" in error.reason:
            where += ", where the file ends,"
        return InputError(
            f"{self.file}, line {lines + len(before)}: the byte 0x{error.object[error.start]:02X} "
            f"{where} is not {self.encoding.upper()}. Name the file's encoding, as in --encoding "
            "windows-1252. If it is only damaged, add --set replace_bad_bytes=true."
        )


def lines_of(address: str, settings: CorpusSettings) -> Iterator[str]:
    return Text.of(CorpusFile.at(address), settings).lines()


def require_short(characters: int, where: str, what: str, advice: str = "") -> None:
    """Refuse a line, row or other unit that is longer than `MOST_CHARACTERS`."""
    require(
        characters <= MOST_CHARACTERS,
        f"{where}: the {what} is longer than the limit of {MOST_CHARACTERS:,} characters.{advice}",
    )


def too_deep(where: str) -> InputError:
    """Return the error for input that is nested deeper than `MOST_NESTING`."""
    return InputError(f"{where}: it is nested deeper than the limit of {MOST_NESTING} levels.")


def _evident_encoding(head: bytes) -> str | None:
    """Detect the encoding from a byte-order mark, or from UTF-16's alternating zero bytes."""
    for encoding in "utf-8", *_WIDE:
        if head.startswith(BOM.encode(encoding)):
            return encoding
    even, odd = head[:4096:2].count(0), head[1:4096:2].count(0)
    if max(even, odd) > max(2, 4 * min(even, odd), len(head[:4096]) / 8):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _declared(file: CorpusFile, declaration: str) -> str:
    """Return the encoding that the file declares, or UTF-8 by default."""
    found = declaration and re.search(declaration, file.head.decode("latin-1"))
    name = found[1].lower() if found else "utf-8"
    # `charset` is a template's placeholder. A UTF-16 or UTF-32 declaration that can be read as
    # Latin-1 is out of date, because the file has since been saved in another encoding.
    if name == "charset" or name.startswith(("utf", "ucs")):
        return "utf-8"
    require(is_encoding(name), f"{file} declares the unknown encoding {name}. Add --encoding.")
    return name


def _ends_lines_by_cr(head: str) -> bool:
    """Tell whether the lines end in CR alone, allowing for a final LF added by an editor."""
    return "\n" not in head[:-1] and head.count("\r") > 2 * head.endswith("\n")
