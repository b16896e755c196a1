"""Detection of the title, header and pairs in the rows of a spreadsheet or delimited text."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from memcart.corpus.files import MOST_CHARACTERS
from memcart.corpus.languages import LanguagePair
from memcart.corpus.readers import columns
from memcart.corpus.readers.columns import Rows, are_identifiers, label_key, non_blank_cells
from memcart.corpus.readers.layouts import choose_layout, holds_conversation
from memcart.corpus.readers.records import PairRecord, RecordStream
from memcart.corpus.readers.row_languages import are_languages
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import pluralise

Row = tuple[int, list[str]]
"""A row's line or row number, as the user sees it in the file, and its cells."""

_ROWS_LOOKED_AT = 200
_MOST_ROWS_ABOVE_A_HEADER = 20
_MOST_WIDE_TITLES = 5


@dataclass(frozen=True)
class Grid:
    """A table of text cells whose rows can be read repeatedly."""

    name: str
    how: str
    rows: Callable[[], Iterator[Row]]
    is_delimited: bool = True
    """Whether this is delimited text, where a row's width reveals a missing or extra delimiter."""

    @property
    def unit(self) -> str:
        return "line" if self.is_delimited else "row"

    def where(self, number: int) -> str:
        """Describe a row's position for an error message."""
        return f"{self.name}, {self.unit} {number}"

    def head(self) -> list[Row]:
        """Return the first non-empty rows, from which the layout is detected."""
        found, room = [], MOST_CHARACTERS
        for row in islice((row for row in self.rows() if _count_filled(row[1])), _ROWS_LOOKED_AT):
            found.append(row)
            if (room := room - sum(map(len, row[1])) - len(row[1])) < 0:
                break
        return found


def read_grid(grid: Grid, langs: LanguagePair | None, settings: CorpusSettings) -> RecordStream:
    head = grid.head()
    if not head:
        return RecordStream(grid.how, lambda: (PairRecord("", "") for _ in grid.rows()))
    layout = _detect_layout(grid, head, langs, settings)
    choice, names = layout.choice, tuple(map(layout.name, layout.choice[:2]))
    stream = RecordStream(f"{grid.how}, {layout}", layout.records, choice.langs, choice[:2], names)
    blank = dict.fromkeys(map(layout.name, range(layout.width)), "")

    def name_cells(record: PairRecord) -> dict[str, str]:
        return {**record.extra_columns, names[0]: record.source, names[1]: record.target}

    first = [blank | name_cells(record) for record in islice(layout.records(), len(head) - 1 or 1)]
    sides = names if choice.source != choice.target else None
    if not (known := choose_layout(first, sides, langs, settings, grid.name)):
        require(bool(sides), f"{grid.name}: the first rows hold no conversation in {names[0]!r}.")
        return stream

    def read_turns() -> Iterator[PairRecord]:
        for number, record in enumerate(layout.records(), 1):
            where = f"{grid.name}, record {number}"
            cells = dict.fromkeys(filter(None, (known.prompt, known.response))) | name_cells(record)
            yield from [record] if record.set_aside else known.read_records(cells, number, where)

    return replace(stream, how=f"{grid.how}, {known.describe(blank)}", records=read_turns)


def find_header(
    grid: Grid, head: Sequence[Row], langs: LanguagePair | None, names: Sequence[str]
) -> Row | None:
    """Return the row that names the source and target columns, or None if there is none.

    Only a title may stand above that row.
    """
    for index, (number, cells) in enumerate(head[:_MOST_ROWS_ABOVE_A_HEADER]):
        is_below_title, below = _is_below_title(head, index), [row for _, row in head[index + 1 :]]
        if not is_below_title and index > _MOST_WIDE_TITLES:
            continue
        where = grid.where(number)
        if names and columns.choose_by_names(cells, below, langs, names, where):
            return number, cells
        choice = columns.choose_by_names(cells, below, langs, (), where)
        choice = choice or _choose_conversations(cells, below)
        if choice is None or _is_recurring(cells, choice[:2], below):
            continue
        # Short cells such as `en` and `de` could be a sentence pair, but full names such as
        # `English` and `German` must be a header.
        if is_below_title or (choice.langs and all(len(cells[n]) > 3 for n in choice[:2])):
            return number, cells
    return None


def _choose_conversations(names: Sequence[str], below: Rows) -> columns.Choice | None:
    """Choose a column of whole conversations as both the source and the target."""
    for n, name in enumerate(names):
        if any(holds_conversation(name, row[n]) for row in below if n < len(row)):
            return columns.Choice(n, n)
    return None


def _is_below_title(head: Sequence[Row], index: int) -> bool:
    """Tell whether the rows above `head[index]` look like a title and not like table rows.

    They do if they are narrower, have the form `Project: x`, or are followed by an empty row.
    """
    number, cells = head[index]
    wide = [
        n
        for n, (_, above) in enumerate(head[:index])
        if _count_filled(above) >= _count_filled(cells)
        and (not above[0].endswith(":") or above[-1].endswith(":"))
    ]
    return not wide or (
        index <= _MOST_WIDE_TITLES and number - head[wide[-1]][0] > index - wide[-1]
    )


def _is_recurring(cells: list[str], indices: Sequence[int], below: Rows) -> bool:
    """Tell whether any of these cells is a label, not a heading.

    It is if it recurs in most rows, or if it is a language above a column of languages.
    """
    others = [row for row in below if row != cells]
    return any(
        2 * (column := non_blank_cells(others, n)).count(cells[n]) > len(others)
        or (are_languages([cells[n]]) and len(column) > 2 and are_languages(column))
        for n in indices
    )


@dataclass(frozen=True)
class _Layout:
    """The detected layout of a grid, which turns its rows into records."""

    grid: Grid
    header: Row | None
    first: int
    """The number of the first row after the title and the header."""
    choice: columns.Choice
    width: int
    used: int
    """The number of columns, without trailing ones that are always empty."""
    last_labels: set[str]
    """The kinds of label in the last used column. A short row that ends in one has lost a cell."""
    skips_ragged: bool

    def __str__(self) -> str:
        chosen = self.choice.source, self.choice.target
        if self.header is None:
            return f"without a header, by columns {chosen[0] + 1} and {chosen[1] + 1}"
        names = " and ".join(repr(self.name(n)[:40]) for n in chosen)
        return f"by the columns {names} of the header in row {self.header[0]}"

    def records(self) -> Iterator[PairRecord]:
        source, target, _ = self.choice
        names, least = self._extra_column_names(), max(source, target) + 1
        header = self.header[1] if self.header else None
        for number, cells in self.grid.rows():
            if number < self.first:
                if header is None:  # Keep these rows, so that `line` matches the file.
                    reason = "title" if _count_filled(cells) else None
                    yield PairRecord(" ".join(cells), "", set_aside=reason)
                continue
            reason = "repeated header" if cells == header else None
            if len(cells) != self.width:
                reason = reason or self._check_width(number, cells, least)
                cells += [""] * (least - len(cells))
            if len(cells) == 2 and source + target == 1:
                yield PairRecord(cells[source], cells[target], set_aside=reason)
                continue
            others = (
                (n, cell) for n, cell in enumerate(cells) if cell and n not in (source, target)
            )
            extra_columns = {names.get(n) or self.name(n): cell for n, cell in others}
            yield PairRecord(cells[source], cells[target], {} if reason else extra_columns, reason)

    def _check_width(self, number: int, cells: list[str], least: int) -> str | None:
        """Return "ragged" for a row with extra or missing cells, or raise without --skip-ragged.

        Return None if the row's different width is harmless.
        """
        is_long = len(cells) > self.width and _count_filled(cells[self.used :])
        is_short = _count_filled(cells) > 0 and (
            len(cells) < least
            or (len(cells) < self.used and label_key(cells[-1]) in self.last_labels)
        )
        if not self.grid.is_delimited or not (is_long or is_short):
            return None
        cause = "A sentence may contain the delimiter" if is_long else "A delimiter is missing"
        require(
            self.skips_ragged,
            f"{self.grid.where(number)}: {pluralise(len(cells), 'column')} where other rows have "
            f"{self.width}. {cause}: {columns.format_row(cells)}. Fix the row, or add "
            "--skip-ragged to set such rows aside.",
        )
        return "ragged"

    def name(self, column: int) -> str:
        """Return a column's heading, or else a name made from its number."""
        cells = self.header[1] if self.header else []
        return (cells[column].strip() if column < len(cells) else "") or f"column_{column + 1}"

    def _extra_column_names(self) -> dict[int, str]:
        names = [self.name(column) for column in range(self.width)]
        counts = Counter(names)
        return {n: name if counts[name] == 1 else f"{name}_{n + 1}" for n, name in enumerate(names)}


def _detect_layout(
    grid: Grid, head: list[Row], langs: LanguagePair | None, settings: CorpusSettings
) -> _Layout:
    """Detect a grid's header, width and source and target columns from its first rows."""
    header = None if settings.header is False else find_header(grid, head, langs, settings.columns)
    table = [row for row in head if row[0] >= header[0]] if header else _skip_title(grid, head)
    (first, top), below = table[0], [cells for _, cells in table[1:]]
    where = grid.where(first)
    if header is None and settings.header is not False:
        is_header = settings.header or columns.looks_like_header(top, below)
        header = table[0] if is_header else None
        if not settings.columns and not _is_recurring(top, range(len(top)), below):
            columns.require_no_other_languages(top, langs, where, bool(is_header))
    if (
        header
        and {len(row) for row in below} == {len(top) + 1}
        and are_identifiers(non_blank_cells(below, 0))
    ):
        header = first, (top := ["", *top])  # R writes no heading for its row numbers.
    rows = below if header else [top, *below]
    width = len(top) if header else Counter(map(len, rows)).most_common(1)[0][0]
    usual = [cells for cells in rows if len(cells) == width or not grid.is_delimited]
    choice = columns.choose_by_names(top, usual, langs, settings.columns, where) if header else None
    widest = max(map(len, [top, *usual]))
    choice = choice or columns.choose_by_numbers(settings.columns, widest, where)
    if choice is None and settings.columns:
        raise columns.missing_columns_error(settings.columns, top, where)
    choice = choice or (_choose_conversations(top, usual) if header else None)
    choice = choice or columns.choose_by_content(usual, where, top if header else ())
    used = max(
        n + 1 for cells in [top, *usual] for n, cell in enumerate(cells[:width]) if cell or not n
    )
    last = [] if used - 1 in choice[:2] else non_blank_cells(usual, used - 1)
    return _Layout(
        grid,
        header,
        first + bool(header),
        choice,
        width,
        max(used, choice.source + 1, choice.target + 1),
        set(map(label_key, last)) if columns.are_labels(last) else set(),
        settings.skip_ragged,
    )


def _skip_title(grid: Grid, head: list[Row]) -> list[Row]:
    """Return the rows below the title, which start at the first row with two cells.

    An earlier row that has a delimiter may be a pair with an empty side, and then starts the table.
    """
    for index, (_, cells) in enumerate(head[:_MOST_ROWS_ABOVE_A_HEADER]):
        is_lone = _count_filled(cells) < 2 and any(_count_filled(row[1]) > 1 for row in head)
        if len(cells) > 1 and not is_lone:
            start = next((n for n in range(index) if _is_half_a_pair(head, n)), index)
            return head[start:]
    raise InputError(
        f"{grid.where(head[0][0])}: there is only one column. For a Moses pair, give both files. "
        "For a table, give --delimiter."
    )


def _is_half_a_pair(head: list[Row], index: int) -> bool:
    """Tell whether a row is a pair with an empty side, as opposed to a title.

    A title would have an empty row below it, or be part of a wider table.
    """
    return len(head[index][1]) == 2 and head[index + 1][0] == head[index][0] + 1


def _count_filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())
