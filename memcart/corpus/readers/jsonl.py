"""The reader for JSON Lines and for JSON lists of records. Both are read one record at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import LanguagePair
from memcart.corpus.objects import rows_of_columns
from memcart.corpus.readers.keyed import Number, read_keyed
from memcart.corpus.readers.reading import Reading
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.text import BOM, Text, require_short, too_deep
from memcart.errors import InputError

START = r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*(\{\s*"|\[\s*")|\["[^\n]*"\]\s*(\n|$))'

_SPACE = re.compile(f"[ \t\r\n{BOM}]*")
_LIST_OF_RECORDS = re.compile(r"\[\s*[\[{\]]")
_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number)
_LOOKAHEAD = 1000
_AS_LINES = " If it is a whole column, save the corpus as JSON Lines."


def read_json(file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings) -> Reading:
    text = Text.of(file, settings)
    how = f"JSON in {text.encoding.upper()}"
    return read_keyed(file, how, partial(json_rows, text), langs, settings)


def json_rows(text: Text) -> Iterator[Any]:
    scanner = _Scanner(text)
    if scanner.next == "{" and not _has_several_values(text):
        yield from _rows_of_document(scanner)
    while scanner.next:
        yield from scanner.items() if scanner.is_at_records else [scanner.value()]


def _has_several_values(text: Text) -> bool:
    with suppress(InputError):
        scanner = _Scanner(text)
        scanner.value()
        return bool(scanner.next)
    return False


def _rows_of_document(scanner: "_Scanner") -> Iterator[Any]:
    """Yield the rows of a file that is a single JSON object.

    The object can wrap a list of records, as in `{"data": [...]}`, or hold columns, or be a single
    record.
    """
    members, wraps = dict[str, Any](), False
    for _ in scanner.places("}"):
        key = str(scanner.value())
        scanner.take(":")
        if not scanner.is_at_records:
            members[key] = scanner.value()
            continue
        # This is the layout that pandas writes with `orient="split"`.
        names = members.get("columns") if key == "data" else None
        for row in scanner.items():
            wraps = True
            is_split = isinstance(names, list) and isinstance(row, list)
            yield dict(zip(map(str, names or ()), row, strict=False)) if is_split else row
    if wraps or not members:
        return
    if all(map(_is_column, members.values())):
        yield from rows_of_columns(members, scanner.file)
    else:
        yield members


def _is_column(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and all(map(str.isdecimal, value)))


class _Scanner:
    """A streaming JSON parser that lets `json` decode one value at a time from a text buffer."""

    def __init__(self, text: Text) -> None:
        self.file, self._chunks = text.file, text.chunks()
        self._window, self._place, self._lines_before = "", 0, 0

    @property
    def next(self) -> str:
        """Skip white space and return the next character, or an empty string at the end."""
        while True:
            self._place = _SPACE.match(self._window, self._place).end()  # type: ignore[union-attr]
            if len(self._window) - self._place > _LOOKAHEAD or not self._widen():
                return self._window[self._place : self._place + 1]

    @property
    def is_at_records(self) -> bool:
        return self.next == "[" and bool(_LIST_OF_RECORDS.match(self._window, self._place))

    def take(self, expected: str) -> str:
        """Consume and return the next character, which must be one of those in `expected`."""
        if not (found := self.next) or found not in expected:
            raise self._broken(self._place, f"Expecting {' or '.join(map(repr, expected))}")
        self._place += 1
        return found

    def places(self, closer: str) -> Iterator[None]:
        """Yield before each item of the list or object that starts here, for the caller to read."""
        self.take("[{")
        if self.next == closer:
            self.take(closer)
            return
        yield
        while self.take("," + closer) == ",":
            yield

    def items(self) -> Iterator[Any]:
        return (self.value() for _ in self.places("]"))

    def value(self) -> Any:
        if not self.next:
            raise self._broken(self._place, "Expecting value")
        while True:
            try:
                value, self._place = _DECODER.raw_decode(self._window, self._place)
            except RecursionError:
                raise too_deep(self._where(self._place)) from None
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(self._window) - 20 or "Unterminated" in error.msg
                if not is_cut:
                    raise self._broken(error.pos, error.msg) from None
                require_short(
                    len(self._window) - self._place, self._where(self._place), "value", _AS_LINES
                )
                if not self._widen():
                    raise self._broken(error.pos, error.msg) from None
            else:
                return value

    def _widen(self) -> bool:
        """Drop the consumed text and buffer another chunk. Return False at the end of the file."""
        if (chunk := next(self._chunks, None)) is None:
            return False
        self._lines_before += self._window.count("\n", 0, self._place)
        self._window, self._place = self._window[self._place :] + chunk, 0
        return True

    def _where(self, place: int) -> str:
        lines = self._window.count("\n", 0, place)
        return f"{self.file}, line {self._lines_before + lines + 1}"

    def _broken(self, place: int, cause: str) -> InputError:
        return InputError(f"{self._where(place)}: the JSON is broken or cut short ({cause}).")
