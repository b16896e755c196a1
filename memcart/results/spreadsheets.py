"""Writers of tables for people, which keep spreadsheets from running text as formulas."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from memcart.errors import require

_MOST_ROWS = 1_048_575
_MOST_CHARACTERS = 32_767
_LARGEST_EXACT_NUMBER = 10**15
"""These three are Excel's limits."""
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^-?\d+(\.\d+)?$"
_ESCAPED_IN_XLSX = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)")


def count_formulas(table: pl.DataFrame) -> int:
    """Count the texts that a spreadsheet would run as a formula if it read them from a CSV file."""
    texts = [pl.Series(table.columns), *table.select(pl.selectors.string())]
    return sum(int(_is_formula(text).sum()) for text in texts)


def write_guarded_csv(table: pl.DataFrame, file: Path) -> None:
    """Write a CSV file for spreadsheets only, with an apostrophe before each formula-like text."""
    texts = table.select(pl.selectors.string())
    guarded = (("'" + text).zip_with(_is_formula(text), text).alias(text.name) for text in texts)
    # Excel recognises UTF-8 by the byte order mark.
    table.with_columns(guarded).write_csv(file, include_bom=True)


def fits_workbook(table: pl.DataFrame, most_rows: int = _MOST_ROWS) -> bool:
    """Return whether a table has at most `most_rows` rows, and no text too long for Excel."""
    texts = table.select(pl.selectors.string())
    is_too_long = any((text.str.len_chars() > _MOST_CHARACTERS).any() for text in texts)
    return len(table) <= most_rows and not is_too_long


def write_workbook(sheets: Mapping[str, pl.DataFrame], file: Path) -> None:
    """Write an .xlsx file in which every text is a text cell."""
    require(
        all(map(fits_workbook, sheets.values())),
        f"An .xlsx file holds at most {_MOST_ROWS:,} rows, and {_MOST_CHARACTERS:,} characters in "
        "a cell. Choose another format.",
    )
    book = Workbook(write_only=True)
    for name, table in sheets.items():
        sheet = book.create_sheet(re.sub(r"[^\w -]", "_", name)[:31])
        sheet.freeze_panes = "A2"
        sheet.append([_make_cell(sheet, column) for column in table.columns])
        for row in table.iter_rows():
            sheet.append([_make_cell(sheet, value) for value in row])
    book.save(file)


def _is_formula(text: pl.Series) -> pl.Series:
    return text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)


def _make_cell(sheet: Any, value: object) -> object:
    is_exact = isinstance(value, int) and abs(value) < _LARGEST_EXACT_NUMBER
    if value is None or is_exact or (isinstance(value, float) and math.isfinite(value)):
        return value
    cell = WriteOnlyCell(sheet, _ESCAPED_IN_XLSX.sub(lambda c: f"_x{ord(c[0]):04X}_", str(value)))
    cell.data_type, cell.number_format = "s", "@"  # Otherwise a leading = makes it a formula.
    return cell


def write_csv(table: pl.DataFrame, file: Path, separator: str = ",") -> None:
    """Write a table for programs, with its text unchanged."""
    plain = table.with_columns(pl.selectors.duration().dt.to_string())
    plain.write_csv(file, separator=separator)
