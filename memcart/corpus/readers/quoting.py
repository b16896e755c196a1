"""Parsing of quoted rows, and detection of whether a tab-separated file uses quoting."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from memcart.corpus.text import MOST_CHARACTERS, Text, require_short

_CR = "\ud800"
"""A placeholder for a lone carriage return, at which `csv` would end a row.

It is a surrogate, so it never occurs in decoded text.
"""
_NUMBER = re.compile(r"[-+\d.,e]*")
_FEWEST_COMMAS = 5
"""The number of quoted cells with commas that shows Excel's quoting, if there is no exception.

Excel quotes a cell just because it contains a comma.
"""


class MisquotedError(Exception):
    """A row is quoted incorrectly. The arguments are the row's first line number and the cause."""


def quoted_rows(
    lines: Iterable[str], delimiter: str, name: object, is_spaced: bool = False
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield each row's first line number, its cells, and the lines that it was read from."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_CHARACTERS))
    row_lines: list[str] = []
    number = 1
    # R escapes a quotation mark with a backslash, unlike other CSV writers.
    escaped = re.compile(rf'\\"[^"{re.escape(delimiter)}]')

    def fed() -> Iterator[str]:
        size = 0
        for line in lines:
            size = size + len(line) + 1 if row_lines else len(line)
            if row_lines:
                require_short(size, f"{name}, line {number}", "quoted row")
            row_lines.append(line)
            is_escaped = '\\"' in line and line.startswith('"') and escaped.search(line)
            yield (line.replace('\\"', '""') if is_escaped else line).replace("\r", _CR) + "\n"

    try:
        for cells in csv.reader(
            fed(), delimiter=delimiter, strict=True, skipinitialspace=is_spaced
        ):
            if any("\r" in line for line in row_lines):
                cells = [cell.replace(_CR, "\r") for cell in cells]
            yield number, cells, row_lines
            number, row_lines = number + len(row_lines), []
    except csv.Error as error:
        is_open = "end of data" in str(error)
        cause = "is never closed" if is_open else "is followed by more text"
        raise MisquotedError(number, cause) from None


def is_quoted(text: Text, delimiter: str) -> bool:
    """Tell whether the quotation marks are CSV quoting, as opposed to part of the text.

    A single mark that a CSV writer would not have produced rules quoting out. Otherwise, some cell
    must have needed its marks, or the marks must follow a consistent rule.
    """
    if not any('"' in chunk for chunk in text.chunks()):
        return False
    seen, width = Counter[str](), 2
    try:
        for number, cells, lines in quoted_rows(text.lines(), delimiter, text.file):
            if 0 < len(cells) < width and all(line.count(delimiter) + 1 == width for line in lines):
                return False  # A quotation in the text opens in one cell and closes in another.
            width = max(2, len(cells))
            seen["needed"] += any(
                line.count(delimiter) != len(cells) - 1 for line in lines if cells
            )
            for cell, has_marks in _with_marks(cells, "\n".join(lines)):
                if '"' in cell and not has_marks:
                    return False
                seen["needed"] += '"' in cell
                seen["marked"] += has_marks
                seen["bare"] += not has_marks and number > 1 and not _NUMBER.fullmatch(cell)
                seen["comma" if has_marks == ("," in cell) else "exception"] += (
                    has_marks or "," in cell
                )
    except MisquotedError:
        return not seen["bare"] and seen["marked"] > 4  # If so, the file is quoted but damaged.
    is_excels = seen["comma"] >= _FEWEST_COMMAS and not seen["exception"]
    return bool(seen["needed"]) or is_excels or (not seen["bare"] and seen["marked"] > 2)


def _with_marks(cells: list[str], raw: str) -> Iterator[tuple[str, bool]]:
    """Yield each cell, and whether it was enclosed in quotation marks in the raw row."""
    position = 0
    for cell in cells:
        has_marks = raw.startswith('"', position)
        position += len(cell) + 1 + has_marks * (2 + cell.count('"'))
        yield cell, has_marks
