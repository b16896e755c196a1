"""Heuristics that infer from a column's cells whether it holds text, ids or labels."""

import re
from collections import Counter
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]

_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
_IDENTIFIER = re.compile(r"\w+://\S+|[!-~]*\d[!-~]*")
_NUMBERED_NAME = re.compile(r"(?i)(v|l|col|column|lang|language|sent|sentence|text)?[ _]?(\d+)")


def filled_in(rows: Rows, column: int) -> list[str]:
    """Return the non-blank cells of a column."""
    return [row[column] for row in rows if column < len(row) and row[column].strip()]


def are_identifiers(cells: Sequence[str]) -> bool:
    """Tell whether nearly all cells are numbers, ids or URLs."""
    return sum(not kind_of(cell) for cell in cells) > 0.9 * len(cells)


def are_labels(cells: Sequence[str]) -> bool:
    """Tell whether the cells are identifiers, a few repeated values or a stock phrase.

    A licence notice is an example of a stock phrase.
    """
    starts = Counter(cell[:20] for cell in cells if len(cell) >= 20)
    return (
        are_identifiers(cells)
        or (len(set(cells)) <= max(1, len(cells) // 10) and len(cells) > 2 and " " not in cells[0])
        or max(starts.values(), default=0) > max(1, 0.9 * len(cells))
    )


def kind_of(cell: str) -> str:
    """Return a key that similar labels share: the cell's start, or nothing for an identifier."""
    return "" if _IDENTIFIER.fullmatch(cell[:1000].strip()) else cell[:20] or " "


def heads_numbers(row: Sequence[str], below: Rows) -> bool:
    """Tell whether `row` has a word above a column of numbers, which marks it as a header."""
    return len(below) > 1 and any(
        re.fullmatch(r"[^\W\d].*|#", cell)
        and all(len(other) > n and _NUMBER.fullmatch(other[n]) for other in below)
        for n, cell in enumerate(row)
    )


def counts_columns(row: Sequence[str]) -> bool:
    """Tell whether a row is a generated header, like `0 1`, `V1 V2` or `sentence1 sentence2`."""
    found = [_NUMBERED_NAME.fullmatch(cell[:20]) for cell in row if cell]
    if len(found) < 2 or not found[0]:
        return False
    word, first = found[0][1], int(found[0][2])
    is_counted = all(f and (f[1], int(f[2])) == (word, n) for n, f in enumerate(found, first))
    return is_counted and first <= bool(word)
