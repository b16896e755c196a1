"""Quoted rows, and whether a tab-separated file has them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from memcart.corpus.text import MOST_CHARACTERS, Text, require_short

_CR = "\ud800"
"""Stands in for a lone carriage return, at which `csv` would end a row. No decoded text has it."""
_NUMBER = re.compile(r"[-+\d.,e]*")
_FEWEST_COMMAS = 5
"""Excel quotes a cell for its comma alone. So many of them, with no exception, are no accident."""


class MisquotedError(Exception):
    """Its arguments are the line at which the row begins, and the cause."""


def quoted_rows(
    lines: Iterable[str], delimiter: str, name: object, is_spaced: bool = False
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each row's first line number, its cells, and the lines that it was read from."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_CHARACTERS))
    own: list[str] = []
    number = 1
    escaped = re.compile(rf'\\"[^"{re.escape(delimiter)}]')  # As R writes it, and no other CSV.

    def fed() -> Iterator[str]:
        size = 0
        for line in lines:
            size = size + len(line) + 1 if own else len(line)
            if own:
                require_short(size, f"{name}, line {number}", "quoted row")
            own.append(line)
            is_escaped = '\\"' in line and line.startswith('"') and escaped.search(line)
            yield (line.replace('\\"', '""') if is_escaped else line).replace("\r", _CR) + "\n"

    try:
        for cells in csv.reader(
            fed(), delimiter=delimiter, strict=True, skipinitialspace=is_spaced
        ):
            if any("\r" in line for line in own):
                cells = [cell.replace(_CR, "\r") for cell in cells]
            yield number, cells, own
            number, own = number + len(own), []
    except csv.Error as error:
        is_open = "end of data" in str(error)
        cause = "is never closed" if is_open else "is followed by more text"
        raise MisquotedError(number, cause) from None


def is_quoted(text: Text, delimiter: str) -> bool:
    """Whether a program quoted its cells, as opposed to a writer quoting speech.

    One mark that such a program would not have left shows that none did. Otherwise there must be a
    cell that needed its marks, or a rule by which cells have them.
    """
    if not any('"' in chunk for chunk in text.chunks()):
        return False
    seen, width = Counter[str](), 2
    try:
        for number, cells, lines in quoted_rows(text.lines(), delimiter, text.file):
            if 0 < len(cells) < width and all(line.count(delimiter) + 1 == width for line in lines):
                return False  # Speech that opens in one cell and closes in another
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
        return not seen["bare"] and seen["marked"] > 4  # It is quoted, and damaged.
    is_excels = seen["comma"] >= _FEWEST_COMMAS and not seen["exception"]
    return bool(seen["needed"]) or is_excels or (not seen["bare"] and seen["marked"] > 2)


def _with_marks(cells: list[str], raw: str) -> Iterator[tuple[str, bool]]:
    place = 0
    for cell in cells:
        has_marks = raw.startswith('"', place)
        place += len(cell) + 1 + has_marks * (2 + cell.count('"'))
        yield cell, has_marks
