"""The user's tables with named columns, which are read as text and then cast with clear errors."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from memcart.config import from_arguments, parse_corpus_settings
from memcart.corpus.files import lines_of
from memcart.corpus.readers.formats import read_rows
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import join_some, printable
from memcart.studies.options import StudyOptions

_READING = "quoted", "encoding", "format", "delimiter", "replace_bad_bytes"


@dataclass(frozen=True)
class Table:
    """An input table, with the position of each row in its file for error messages."""

    name: str
    cells: pl.DataFrame
    """The cells as strings. A missing cell is empty, and a list or an object is JSON text."""
    numbers: list[int]
    """The number by which the user can find each row in the file."""
    unit: str
    """The word for what `numbers` counts: "line", "record" or "row"."""

    @classmethod
    def read(cls, data: Any, options: StudyOptions) -> Self:
        """Read a table from TSV, CSV or xlsx with a header, JSON, Parquet, Arrow, or memory."""
        settings = _reading_settings(data, options)
        require(len(settings.corpus) == 1, "Give one table, not several.")
        name = str(settings.corpus[0])
        unit, numbered = read_rows(settings.corpus[0], settings)
        rows = dict(numbered)
        require(bool(rows), f"{name} holds no rows.")
        keys = dict.fromkeys(key for row in rows.values() for key in row)
        cells = {str(key): [_text(row.get(key)) for row in rows.values()] for key in keys}
        return cls(name, pl.DataFrame(cells), [*rows], unit)

    def __len__(self) -> int:
        return len(self.numbers)

    def has(self, *names: str) -> bool:
        """Tell whether the table has all the columns `names`."""
        return set(names) <= set(self.cells.columns)

    def where(self, row: int) -> str:
        """Return the table's name and the position of the row with this index, for a message."""
        return f"{self.name}, {self.unit} {self.numbers[row]:,}"

    def columns(self, **kinds: type | Iterable[str]) -> pl.DataFrame:
        """Return the named columns, each validated and cast to its kind.

        A kind is `str`, `int`, `float` or a collection of allowed strings. Only a `str` column may
        have empty cells.
        """
        missing = [name for name in kinds if not self.has(name)]
        require(
            not missing,
            f"{self.name} has no column {join_some(missing)}. Its header names "
            f"{join_some([printable(column, 30) for column in self.cells.columns], most=20)}.",
        )
        return pl.DataFrame([self._cast(self.cells[name], kind) for name, kind in kinds.items()])

    def _cast(self, cells: pl.Series, kind: type | Iterable[str]) -> pl.Series:
        if kind is str:
            return cells
        if isinstance(kind, type):
            cast = cells.str.strip_chars().cast(kind, strict=False)
            is_valid = cast.is_finite().fill_null(False)
            wanted = "a whole number" if kind is int else "a number"
        else:
            cast, allowed = cells.str.strip_chars(), list(kind)
            is_valid, wanted = cast.is_in(allowed), f"one of {join_some(allowed, most=20)}"
        for row in (~is_valid).arg_true()[:1]:
            found = printable(cells[row], 40)
            raise InputError(f"{self.where(row)}: {cells.name} must be {wanted}, not {found!r}.")
        return cast


def text_lines(file: str, options: StudyOptions) -> Iterator[tuple[int, str]]:
    """Yield the number and stripped text of each non-blank line of a plain text file."""
    lines = lines_of(file, _reading_settings(file, options))
    return ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())


def _reading_settings(data: Any, options: StudyOptions) -> CorpusSettings:
    given = {key: getattr(options, key) for key in _READING}
    return parse_corpus_settings(from_arguments("--{}", corpus=data, **given))


def _text(value: object) -> str:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)
