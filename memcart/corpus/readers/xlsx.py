"""The reader for Excel workbooks."""

import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime, time
from functools import partial
from typing import TYPE_CHECKING, Any

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import LanguagePair
from memcart.corpus.readers.grid import Grid, Row, find_header, read_grid
from memcart.corpus.readers.records import RecordStream
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import join_some

if TYPE_CHECKING:
    from openpyxl import Workbook

_MOST_BYTES = 1 << 30
_MOST_COMPRESSION = 100
"""The highest compression ratio allowed for a part over 50 MB. Text compresses about tenfold."""


def read_xlsx(
    file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings
) -> RecordStream:
    def has_header(grid: Grid) -> bool:
        return find_header(grid, grid.head(), langs, settings.columns) is not None

    return read_grid(open_sheet(file, settings, has_header), langs, settings)


def open_sheet(
    file: CorpusFile, settings: CorpusSettings, has_header: Callable[[Grid], bool]
) -> Grid:
    """Open the sheet that --sheet names, or the only one with a table or with the wanted header."""
    with _open_workbook(file) as book:
        names = [sheet.title for sheet in book.worksheets]
    if settings.sheet is not None:
        numbered = {str(n): name for n, name in enumerate(names, 1)}
        name = settings.sheet if settings.sheet in names else numbered.get(settings.sheet, "")
        require(
            bool(name), f"{file} has no sheet {settings.sheet}. It has {join_some(names, most=20)}."
        )
        names = [name]
    grids = {
        name: Grid(
            f"{file}, sheet {name}", f"the sheet {name!r}", partial(_read_rows, file, name), False
        )
        for name in names
    }
    tables = []
    if len(names) > 1:
        heads = {name: head for name, grid in grids.items() if (head := grid.head())}
        headed = [n for n in heads if has_header(grids[n])]
        tables = [n for n in heads if any(sum(map(bool, cells)) > 1 for _, cells in heads[n])]
        names = headed if len(tables) > 1 and headed else tables or names[:1]
    require(
        len(names) == 1,
        f"{file}: several sheets contain a table: {join_some(names, most=20)}. Choose one with "
        "--sheet, or save it as a separate file.",
    )
    grid, others = grids[names[0]], [repr(name) for name in tables if name != names[0]]
    how = f"{grid.how} (and not {join_some(others)})" if others else grid.how
    return replace(grid, how=how)


@contextmanager
def _open_workbook(file: CorpusFile) -> Iterator["Workbook"]:
    from openpyxl import load_workbook

    with file.open() as opened:
        for part in zipfile.ZipFile(opened).infolist():
            is_streamed = part.filename.startswith("xl/worksheets/")
            require(
                part.file_size <= max(50e6, _MOST_COMPRESSION * part.compress_size)
                and (is_streamed or part.file_size <= _MOST_BYTES),
                f"{file}: its part {part.filename} would unpack to {part.file_size:,} bytes, "
                "which is beyond the limit. Save the sheet as CSV.",
            )
        try:
            # openpyxl's warnings are about styles and extensions.
            with warnings.catch_warnings(action="ignore"):
                book = load_workbook(opened, read_only=True, data_only=True)
            with closing(book):
                yield book
        except (LookupError, SyntaxError, TypeError, ValueError) as error:
            raise InputError(f"{file}: it is damaged or not an xlsx file ({error}).") from None


def _read_rows(file: CorpusFile, name: str) -> Iterator[Row]:
    """Yield a sheet's rows, without the trailing empty rows that formatting leaves behind."""
    with _open_workbook(file) as book:
        sheet: Any = book[name]
        sheet.reset_dimensions()  # Some programs state too few rows.
        done = 0
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if any(value is not None for value in values):
                yield from ((empty, []) for empty in range(done + 1, number))
                cells = [_format_cell(value) for value in values]
                yield number, cells + [""] * (2 - len(cells))
                done = number


def _format_cell(value: object) -> str:
    from openpyxl.utils.escape import unescape

    match value:
        case None:
            return ""
        case str():
            return unescape(value)
        case bool():
            return str(value).upper()
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case _:
            return str(value)
